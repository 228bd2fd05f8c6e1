<!-- A three-fingered D'Claw over a free three-pronged object in a 30 cm box, from primitives alone.
     Dimensions and masses are those of the scene used by R3L (Zhu et al., 2020). -->
<mujoco model="dclaw">
  <compiler angle="radian"/>
  <option timestep="0.0025" iterations="50" tolerance="1e-10" cone="elliptic" jacobian="dense"/>
  <!-- The last action, which is observed. -->
  <size nuserdata="9"/>

  <default>
    <default class="claw">
      <joint damping="0.1" armature="0.001" axis="1 0 0"/>
      <geom type="box" condim="4" margin="0.0005" friction="1 0.005 0.0001" rgba="0.25 0.25 0.28 1"/>
      <position kp="2" ctrlrange="-1.57 1.57"/>
      <default class="plastic">
        <geom friction="0.2 0.005 0.0001" rgba="0.9 0.9 0.9 1"/>
      </default>
    </default>
    <default class="object">
      <geom type="capsule" size="0.019 0.033" condim="4" margin="0.0005" friction="0.2 0.005 0.0001"
            rgba="0.3 0.6 0.9 1"/>
    </default>
  </default>

  <worldbody>
    <light pos="0.3 -0.3 1" dir="-0.3 0.3 -1"/>
    <geom name="ground" type="plane" size="1 1 0.1"/>
    <geom name="floor" type="box" size="0.155 0.155 0.01" friction="0.1 0.005 0.0001"/>
    <geom name="north" type="box" size="0.155 0.005 0.04" pos="0 0.15 0"/>
    <geom name="south" type="box" size="0.155 0.005 0.04" pos="0 -0.15 0"/>
    <geom name="east" type="box" size="0.005 0.155 0.04" pos="0.15 0 0"/>
    <geom name="west" type="box" size="0.005 0.155 0.04" pos="-0.15 0 0"/>

    <body name="palm" pos="0.01 0 0.255" euler="3.14 0 0.523599" childclass="claw">
      <geom type="cylinder" size="0.075 0.0065" pos="0 0 0.005"/>
      <replicate count="3" euler="0 0 2.0944">
        <body name="base" pos="0 -0.062 0.01">
          <geom size="0.0246 0.0166 0.0153" pos="0.012 0 0.0141"/>
          <body name="top" pos="0 0 0.01425" euler="0 0 3.14">
            <inertial mass="0.1532" pos="0 0 0.0482" diaginertia="65.0e-6 67.8e-6 27.5e-6"/>
            <joint name="top" axis="0 1 0"/>
            <geom size="0.018 0.0153 0.0246" pos="0 0 0.0551"/>
            <geom size="0.018 0.014 0.001" pos="0 0 0.028"/>
            <geom size="0.0008 0.014 0.006" pos="0.019 0 0.033"/>
            <geom size="0.0008 0.014 0.006" pos="-0.019 0 0.033"/>
            <body name="middle" pos="0 0 0.0665">
              <inertial mass="0.1637" pos="0 0 0.0472" diaginertia="73.0e-6 84.0e-6 30.6e-6"/>
              <joint name="middle" range="-2.14 2.14"/>
              <geom name="motor" size="0.018 0.0153 0.0246" pos="0 0 0.0561"/>
              <geom size="0.018 0.014 0.004" pos="0 0 0.0265"/>
              <geom size="0.0015 0.012 0.016" pos="0.02 0 0.013"/>
              <geom size="0.0015 0.012 0.016" pos="-0.02 0 0.013"/>
              <geom size="0.0008 0.014 0.0055" pos="0.019 0 0.035"/>
              <geom size="0.0008 0.014 0.0055" pos="-0.019 0 0.035"/>
              <body name="tip" pos="0 0 0.068">
                <inertial mass="0.0843" pos="0 0 0.0356" diaginertia="35.0e-6 43.2e-6 14.6e-6"/>
                <joint name="tip" range="-2.14 2.14"/>
                <geom name="finger" class="plastic" type="capsule" size="0.01 0.02" pos="0 0 0.056"/>
                <geom name="plate" class="plastic" size="0.0245 0.014 0.0055" pos="0 0 0.028"/>
                <geom size="0.0015 0.012 0.013" pos="0.02 0 0.0095"/>
                <geom size="0.0015 0.012 0.013" pos="-0.02 0 0.0095"/>
                <site name="fingertip" pos="0 0 0.076"/>
              </body>
            </body>
          </body>
        </body>
      </replicate>
    </body>

    <body name="object" pos="0 0 0.0101" childclass="object">
      <joint type="slide" axis="1 0 0"/>
      <joint type="slide" axis="0 1 0"/>
      <joint type="slide" axis="0 0 1"/>
      <joint axis="1 0 0"/>
      <joint axis="0 1 0"/>
      <joint axis="0 0 1"/>
      <geom name="prong0" pos="0 0.038 0.019" euler="1.57 0 0" rgba="0.9 0.3 0.3 1"/>
      <geom name="prong1" pos="-0.034 -0.019 0.019" euler="1.57 2.0944 0"/>
      <geom name="prong2" pos="0.034 -0.019 0.019" euler="1.57 4.1887 0"/>
    </body>
  </worldbody>

  <!-- Repeated for each finger along with its joints. -->
  <actuator>
    <position class="claw" name="top" joint="top" ctrlrange="-0.45 0.45"/>
    <position class="claw" name="middle" joint="middle"/>
    <position class="claw" name="tip" joint="tip"/>
  </actuator>
</mujoco>
