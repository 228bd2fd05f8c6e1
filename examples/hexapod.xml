<!-- 9 kg and about a metre across, on twelve position servos. The ant weighs 0.9 kg, spans over 2 m and has eight motors. -->
<mujoco model="hexapod">
  <option timestep="0.01" integrator="implicitfast"/>
  <default>
    <joint damping="0.5" armature="0.02"/>
    <geom type="capsule" conaffinity="0" rgba="0.25 0.3 0.35 1"/>
    <position kp="40" forcerange="-10 10" inheritrange="1"/>
    <default class="hip"><joint axis="0 0 1" range="-35 35"/></default>
    <default class="knee"><joint axis="0 1 0" range="-35 30"/></default>
    <default class="thigh"><geom fromto="0 0 0 0.16 0 0.03" size="0.025" mass="0.35"/></default>
    <default class="shin"><geom fromto="0 0 0 0.16 0 -0.22" size="0.02" mass="0.25"/></default>
  </default>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.75 0.75 0.75" rgb2="0.6 0.6 0.6" width="64" height="64"/>
    <material name="floor" texture="tiles" texuniform="true"/>
  </asset>
  <worldbody>
    <light directional="true" pos="0 0 3"/>
    <geom type="plane" size="0 0 1" conaffinity="1" material="floor" rgba="1 1 1 1"/>
    <body name="torso" pos="0 0 0.21">
      <freejoint name="root"/>
      <geom type="box" size="0.2 0.12 0.04" mass="5.4" rgba="0.9 0.45 0.1 1"/>
      <body pos="0.173 0.07 0" euler="0 0 30">
        <joint name="hip1" class="hip"/>
        <geom class="thigh"/>
        <body pos="0.16 0 0.03"><joint name="knee1" class="knee"/><geom class="shin"/></body>
      </body>
      <body pos="0 0.14 0" euler="0 0 90">
        <joint name="hip2" class="hip"/>
        <geom class="thigh"/>
        <body pos="0.16 0 0.03"><joint name="knee2" class="knee"/><geom class="shin"/></body>
      </body>
      <body pos="-0.173 0.07 0" euler="0 0 150">
        <joint name="hip3" class="hip"/>
        <geom class="thigh"/>
        <body pos="0.16 0 0.03"><joint name="knee3" class="knee"/><geom class="shin"/></body>
      </body>
      <body pos="-0.173 -0.07 0" euler="0 0 210">
        <joint name="hip4" class="hip"/>
        <geom class="thigh"/>
        <body pos="0.16 0 0.03"><joint name="knee4" class="knee"/><geom class="shin"/></body>
      </body>
      <body pos="0 -0.14 0" euler="0 0 270">
        <joint name="hip5" class="hip"/>
        <geom class="thigh"/>
        <body pos="0.16 0 0.03"><joint name="knee5" class="knee"/><geom class="shin"/></body>
      </body>
      <body pos="0.173 -0.07 0" euler="0 0 330">
        <joint name="hip6" class="hip"/>
        <geom class="thigh"/>
        <body pos="0.16 0 0.03"><joint name="knee6" class="knee"/><geom class="shin"/></body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="hip1"/> <position joint="knee1"/>
    <position joint="hip2"/> <position joint="knee2"/>
    <position joint="hip3"/> <position joint="knee3"/>
    <position joint="hip4"/> <position joint="knee4"/>
    <position joint="hip5"/> <position joint="knee5"/>
    <position joint="hip6"/> <position joint="knee6"/>
  </actuator>
</mujoco>
