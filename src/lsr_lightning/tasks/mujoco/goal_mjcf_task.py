"""The task of a task file whose goal has a range, or is on a site or a body."""

from collections.abc import Callable

import mujoco
import numpy as np
from mujoco.batch import Batch
from torch import Tensor

from lsr_lightning.errors import InputError
from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.goal_task import SparseGoalTask
from lsr_lightning.tasks.mujoco.mjcf_task import MjcfTask
from lsr_lightning.tasks.mujoco.model import make_data
from lsr_lightning.tasks.mujoco.regions import Region
from lsr_lightning.tasks.mujoco.task_file import MjcfTaskSpec

_MAX_GOAL_DRAWS = 20


class GoalMjcfTask(SparseGoalTask, MjcfTask):
    """The observation of `MjcfTask` is followed by the sites' positions, the achieved goal and the desired goal.

    The desired goal is the end of `userdata`.
    """

    observes_positions = True
    output_fields = (*MjcfTask.output_fields, "xpos")

    def __init__(self, task_spec: MjcfTaskSpec, model: mujoco.MjModel) -> None:
        self.goal_region = Region(model, task_spec.goal_ranges, "goal")
        self.goal_size = len(self.goal_region.low)
        super().__init__(task_spec, model)
        size = self.observation_size
        self.goal = self.home.copy()
        self.goal[-2 * self.goal_size : -self.goal_size] = self.home[-self.goal_size :]

        self.goal_radius = 0.0  # provisional: `draw_starts` reads it
        mean_start_distance = float(self._compute_goal_distance(self.get_eval_initial_states()).mean())
        self.goal_radius = task_spec.file.tolerance or self.tolerance * mean_start_distance
        if (self._compute_goal_distance(self.get_eval_initial_states()) <= self.goal_radius).all():
            raise InputError("the evaluation's initial states are at the goal already; move it, or lower tolerance")
        self.create_goal_space(
            slice(size - 2 * self.goal_size, size - self.goal_size), slice(size - self.goal_size, size)
        )
        self.create_normalizers(len(self.observation_normalizer.mean), float(self.observation_normalizer.min_std))
        self.axis_labels = ("goal[0]", f"goal[{min(1, self.goal_size - 1)}]")

    def extend_observations(self, states: Array) -> Array:
        """Appends the sites and the achieved goal to `states` [N, ...], and the center of the goal's range."""
        data = make_data(self.model, self.keyframe)
        goal = (self.goal_region.low + self.goal_region.high)[None] / 2
        rows = []
        for state in states:
            data.qpos = state[: self.model.nq]
            mujoco.mj_kinematics(self.model, data)
            rows.append(self._concatenate_observations(state[None], lambda field: getattr(data, field)[None], goal))
        return np.concatenate(rows)

    def spec(self) -> mujoco.MjSpec:
        spec = super().spec()
        spec.nuserdata += self.goal_size
        return spec

    def read(self, batch: Batch) -> Array:
        return self._concatenate_observations(super().read(batch), batch.bind, batch.userdata[:, -self.goal_size :])

    def write(self, batch: Batch, env_indices: Array, obs: Array) -> None:
        super().write(batch, env_indices, obs[..., : self.state_size])
        batch.userdata[env_indices, -self.goal_size :] = obs[..., -self.goal_size :]

    def get_raw_features(self, obs: Tensor) -> Tensor:
        return self.encode_angles(obs[..., : -self.goal_size])

    def draw_goals(self, count: int, rng: np.random.Generator) -> Array:
        return self.goal_region.sample(count, rng)

    def draw_starts(self, count: int, rng: np.random.Generator) -> Array:
        """Samples `start`, and goals that are not reached there."""
        states = self.extend_observations(self.sample_start_region(count, rng)[:, : self.state_size])
        needs_goal = np.ones(count, bool)
        for _ in range(_MAX_GOAL_DRAWS):
            states[needs_goal, -self.goal_size :] = self.draw_goals(int(needs_goal.sum()), rng)
            needs_goal = self._compute_goal_distance(states) <= self.goal_radius
        return states

    def get_goal_markers(self, batch: Batch, env_index: int) -> tuple[list[Array], float]:
        markers = []
        offset = 0
        for field, indices in self.goal_region.coordinates.values():
            if len(indices) > 1:
                position = batch.bind(field)[env_index].ravel()[indices[0] :][:3].copy()  # a goal in xy keeps its z
                position[: len(indices)] = batch.userdata[env_index, -self.goal_size :][offset : offset + len(indices)]
                markers.append(position)
            offset += len(indices)
        return markers, self.goal_radius

    def _concatenate_observations(self, states: Array, get_field: Callable[[str], Array], goals: Array) -> Array:
        site_positions = get_field("site_xpos").reshape(len(states), 3 * self.model.nsite)
        return np.concatenate([states, site_positions, self.goal_region.read(get_field), goals], axis=1)

    def _compute_goal_distance(self, obs: Array) -> Array:
        achieved, desired = np.split(obs[:, -2 * self.goal_size :], 2, axis=1)
        return np.linalg.norm(achieved - desired, axis=1)
