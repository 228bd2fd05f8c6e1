<mujoco model="arm">
  <option timestep="0.01" integrator="implicitfast"/>
  <default>
    <joint axis="0 1 0" damping="1" armature="0.05"/>
    <geom type="capsule" fromto="0 0 0 0 0 -0.3" size="0.03" mass="0.5" contype="0" rgba="0.9 0.45 0.1 1"/>
    <motor gear="4" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <body pos="0 0 1">
      <joint name="shoulder"/>
      <geom/>
      <body pos="0 0 -0.3"><joint name="elbow" range="-150 150"/><geom/></body>
    </body>
  </worldbody>
  <actuator><motor joint="shoulder"/><motor joint="elbow"/></actuator>
</mujoco>
