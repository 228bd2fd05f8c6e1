"""EARL's tabletop (Sharma et al., 2022): a gripper carries a mug to one of four goals, and returns to the center."""

import mujoco
import numpy as np
from mujoco.batch import Batch
from torch import Tensor

from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.goal_task import SparseGoalTask

_MUG_GOALS = np.array([[-2.5, -1], [-2.5, 1], [0, 2], [0, -2]])
_MAX_MOVE = 0.2
_GRASP_RADIUS = 0.4
_WORKSPACE_LIMIT = 2.8

# The task is kinematic: MuJoCo only stores and renders the state. `userdata` holds f, and mocap the mug's goal.
_MODEL_XML = """
<mujoco model="tabletop">
  <option timestep="0.05" gravity="0 0 0"><flag contact="disable"/></option>
  <size nuserdata="1"/>
  <statistic center="0 0 0" extent="6.5"/>
  <visual><global azimuth="90" elevation="-70"/><headlight ambient="0.4 0.4 0.4"/></visual>
  <worldbody>
    <geom type="box" size="3.1 3.1 0.05" pos="0 0 -0.05" rgba="0.8 0.7 0.55 1"/>
    <body name="gripper" pos="0 0 0.6">
      <joint type="slide" axis="1 0 0"/>
      <joint type="slide" axis="0 1 0"/>
      <geom type="sphere" size="0.15" rgba="0.2 0.3 0.8 1"/>
    </body>
    <body name="mug" pos="0 0 0.2">
      <joint type="slide" axis="1 0 0"/>
      <joint type="slide" axis="0 1 0"/>
      <geom type="cylinder" size="0.2 0.2" rgba="0.8 0.15 0.15 1"/>
    </body>
    <body name="mug_goal" mocap="true"><geom type="cylinder" size="0.3 0.01" rgba="0.1 0.9 0.2 0.6"/></body>
  </worldbody>
</mujoco>
"""


class Tabletop(SparseGoalTask):
    """The observation is g, m, f, f, then g*, m*, -1, -1: the gripper's and the mug's xy, and their goals.

    f is 0 while the mug is attached, and otherwise -1. The action is the gripper's velocity, and a grasp if positive.
    """

    home = np.array([0, 0, 2.5, 0, -1, -1, 0, 0, *_MUG_GOALS[0], -1, -1])
    goal = np.tile(home[6:], 2)
    goal_radius = 0.2
    action_size = 3
    substeps = 1
    trial_steps = 200
    axis_labels = ("mug x", "mug y")

    def __init__(self) -> None:
        self.create_goal_space(achieved_slice=slice(0, 4), desired_slice=slice(6, 10))
        self.create_normalizers(self.observation_size - self.goal_space.size)

    def spec(self) -> mujoco.MjSpec:
        return mujoco.MjSpec.from_string(_MODEL_XML)

    def read(self, batch: Batch) -> Array:
        obs = np.tile(self.home, (batch.nsim, 1))
        obs[:, :4] = batch.qpos
        obs[:, 4:6] = batch.userdata
        obs[:, 8:10] = batch.mocap_pos[:, 0, :2]
        return obs

    def write(self, batch: Batch, env_indices: Array, obs: Array) -> None:
        batch.qpos[env_indices] = obs[:, :4]
        batch.userdata[env_indices] = obs[:, 4:5]
        batch.mocap_pos[env_indices, 0, :2] = obs[:, 8:10]

    def control(self, batch: Batch, action: Array) -> None:
        gripper, mug = batch.qpos[:, :2], batch.qpos[:, 2:]
        can_grasp = (batch.userdata[:, 0] == 0) | (np.linalg.norm(gripper - mug, axis=1) < _GRASP_RADIUS)
        is_attached = (can_grasp & (action[:, 2] > 0))[:, None]
        next_gripper = (gripper + _MAX_MOVE * action[:, :2]).clip(-_WORKSPACE_LIMIT, _WORKSPACE_LIMIT)
        mug[:] = (mug + is_attached * (next_gripper - gripper)).clip(-_WORKSPACE_LIMIT, _WORKSPACE_LIMIT)
        gripper[:] = next_gripper
        batch.userdata[:] = is_attached - 1.0

    def draw_starts(self, count: int, rng: np.random.Generator) -> Array:
        return self._make_initial_states(rng.integers(len(_MUG_GOALS), size=count))

    def get_eval_initial_states(self) -> Array:
        return self._make_initial_states(np.arange(32) % len(_MUG_GOALS))

    def position(self, obs: Tensor) -> Tensor:
        return obs[..., 2:4]

    def compute_scripted_action(self, obs: Array) -> Array:
        gripper, mug, gripper_goal, mug_goal = (obs[:, index : index + 2] for index in (0, 2, 6, 8))
        is_placed = np.linalg.norm(mug_goal - mug, axis=1, keepdims=True) < self.goal_radius / 2
        is_carrying = ~is_placed & (np.linalg.norm(mug - gripper, axis=1, keepdims=True) < _GRASP_RADIUS / 2)
        offset = np.select([is_placed, is_carrying], [gripper_goal - gripper, mug_goal - mug], mug - gripper)
        velocity = offset / np.abs(offset).max(1, keepdims=True).clip(min=_MAX_MOVE)
        return np.concatenate([velocity, np.where(is_carrying, 1.0, -1.0)], axis=1)

    def _make_initial_states(self, goal_indices: Array) -> Array:
        states = np.tile(self.home, (len(goal_indices), 1))
        states[:, 8:10] = _MUG_GOALS[goal_indices]
        return states
