"""A point mass with about the ant's speed. It has the same task, which it learns in seconds."""

import mujoco
import numpy as np
import torch
from torch import Tensor

from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.locomotion import Locomotion, log_scale_vector

# Top speed is gear / damping = 2 m/s along each axis, reached in about mass / damping = 0.2 s.
_MODEL_XML = """
<mujoco model="point">
  <option timestep="0.025" integrator="implicitfast" gravity="0 0 0"/>
  <worldbody>
    <body pos="0 0 0.25">
      <joint name="x" type="slide" axis="1 0 0" damping="5"/>
      <joint name="y" type="slide" axis="0 1 0" damping="5"/>
      <geom type="sphere" size="0.25" mass="1" condim="1"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="x" gear="10" ctrlrange="-1 1"/>
    <motor joint="y" gear="10" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
"""


class Point(Locomotion):
    """The observation is x, y, vx and vy."""

    home = np.zeros(4)
    action_size = 2
    substeps = 2

    def spec(self) -> mujoco.MjSpec:
        return mujoco.MjSpec.from_string(_MODEL_XML)

    def make_rest_states(self, xy: Array, heading: Array) -> Array:
        return np.concatenate([xy, np.zeros(xy.shape)], axis=1)

    def features(self, obs: Tensor) -> Tensor:
        x, y, vx, vy = obs.unbind(-1)
        return torch.stack([*log_scale_vector(-x, -y), vx / 2, vy / 2], -1)
