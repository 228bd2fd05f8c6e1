<!-- 11 kg and 0.5 m long, on twelve torque motors. Each leg has a hip that rolls, a hip that pitches and a knee. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.0025"/>
  <default>
    <joint axis="0 1 0" damping="1" armature="0.015"/>
    <geom type="capsule" friction="0.8" rgba="0.25 0.3 0.35 1"/>
    <motor ctrlrange="-25 25"/>
    <default class="roll"><joint axis="1 0 0" range="-0.9 0.9"/><geom type="sphere" size="0.04" mass="0.5"/></default>
    <default class="thigh"><joint range="-1.2 3.6"/><geom fromto="0 0 0 0 0 -0.2" size="0.018" mass="0.7"/></default>
    <default class="shin"><joint range="-2.7 -0.6"/><geom fromto="0 0 0 0 0 -0.17" size="0.011" mass="0.15"/></default>
    <default class="foot"><geom type="sphere" pos="0 0 -0.2" size="0.022" mass="0.05" rgba="0.1 0.1 0.1 1"/></default>
  </default>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.75 0.75 0.75" rgb2="0.6 0.6 0.6" width="64" height="64"/>
    <material name="floor" texture="tiles" texuniform="true"/>
  </asset>
  <worldbody>
    <light directional="true" pos="0 0 3"/>
    <geom name="floor" type="plane" size="0 0 1" material="floor" rgba="1 1 1 1"/>
    <body name="torso" pos="0 0 0.3">
      <freejoint name="root"/>
      <geom fromto="-0.13 0 0 0.13 0 0" size="0.065" mass="5.4" rgba="0.9 0.45 0.1 1"/>
      <site name="head" pos="0.2 0 0.03"/>
      <body pos="0.2 0.06 0" childclass="roll">
        <joint name="front_left_roll"/><geom/>
        <body name="front_left_thigh" pos="0 0.07 0" childclass="thigh">
          <joint name="front_left_hip"/><geom/>
          <body pos="0 0 -0.2" childclass="shin">
            <joint name="front_left_knee"/><geom/><geom name="front_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body pos="0.2 -0.06 0" childclass="roll">
        <joint name="front_right_roll"/><geom/>
        <body name="front_right_thigh" pos="0 -0.07 0" childclass="thigh">
          <joint name="front_right_hip"/><geom/>
          <body pos="0 0 -0.2" childclass="shin">
            <joint name="front_right_knee"/><geom/><geom name="front_right_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body pos="-0.2 0.06 0" childclass="roll">
        <joint name="rear_left_roll"/><geom/>
        <body name="rear_left_thigh" pos="0 0.07 0" childclass="thigh">
          <joint name="rear_left_hip"/><geom/>
          <body pos="0 0 -0.2" childclass="shin">
            <joint name="rear_left_knee"/><geom/><geom name="rear_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body pos="-0.2 -0.06 0" childclass="roll">
        <joint name="rear_right_roll"/><geom/>
        <body name="rear_right_thigh" pos="0 -0.07 0" childclass="thigh">
          <joint name="rear_right_hip"/><geom/>
          <body pos="0 0 -0.2" childclass="shin">
            <joint name="rear_right_knee"/><geom/><geom name="rear_right_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="front_left_roll"/> <motor joint="front_left_hip"/> <motor joint="front_left_knee"/>
    <motor joint="front_right_roll"/> <motor joint="front_right_hip"/> <motor joint="front_right_knee"/>
    <motor joint="rear_left_roll"/> <motor joint="rear_left_hip"/> <motor joint="rear_left_knee"/>
    <motor joint="rear_right_roll"/> <motor joint="rear_right_hip"/> <motor joint="rear_right_knee"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 0 0.3 1 0 0 0  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6"/>
  </keyframe>
</mujoco>
