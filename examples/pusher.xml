<!-- A planar arm above a tray. Its finger clears the rim, so it can push the cube away from any wall. -->
<mujoco model="pusher">
  <compiler angle="radian"/>
  <option timestep="0.01" integrator="implicitfast"/>
  <statistic center="0 -0.05 0" extent="0.55"/>
  <visual><global azimuth="-90" elevation="-55"/><headlight ambient="0.4 0.4 0.4"/></visual>
  <default>
    <geom friction="0.3"/>
    <default class="arm">
      <geom type="capsule" size="0.015" contype="0" conaffinity="0" rgba="0.85 0.85 0.9 1"/>
      <joint axis="0 0 1" armature="0.01"/>
      <velocity kv="3" ctrlrange="-1.2 1.2" forcerange="-1.5 1.5"/>
    </default>
    <default class="rim"><geom type="box" rgba="0.45 0.3 0.2 1"/></default>
  </default>
  <worldbody>
    <geom name="table" type="plane" size="0.45 0.45 0.01" rgba="0.8 0.7 0.55 1"/>
    <geom class="rim" pos="0.16 0 0.01" size="0.01 0.17 0.01"/>
    <geom class="rim" pos="-0.16 0 0.01" size="0.01 0.17 0.01"/>
    <geom class="rim" pos="0 0.16 0.01" size="0.17 0.01 0.01"/>
    <geom class="rim" pos="0 -0.16 0.01" size="0.17 0.01 0.01"/>
    <body name="upper_arm" pos="0 -0.36 0.12" childclass="arm">
      <joint name="shoulder" range="-0.5 1.8"/>
      <geom fromto="0 0 -0.12 0 0 0" size="0.025"/>
      <geom fromto="0 0 0 0.3 0 0"/>
      <body name="forearm" pos="0.3 0 0">
        <joint name="elbow" range="0.5 2.6"/>
        <geom fromto="0 0 0 0.3 0 0"/>
        <geom name="finger" fromto="0.3 0 0 0.3 0 -0.098" type="cylinder" contype="1" rgba="0.2 0.3 0.8 1"/>
        <site name="fingertip" pos="0.3 0 -0.098" size="0.005"/>
      </body>
    </body>
    <body name="cube" pos="0 0 0.03">
      <freejoint/>
      <geom type="box" size="0.03 0.03 0.03" mass="0.5" rgba="0.8 0.15 0.15 1"/>
    </body>
  </worldbody>
  <actuator>
    <velocity class="arm" joint="shoulder"/>
    <velocity class="arm" joint="elbow"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0.37 2.4  0 0 0.03 1 0 0 0"/>
  </keyframe>
</mujoco>
