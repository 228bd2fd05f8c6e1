"""The base of the goal-conditioned tasks that MuJoCo simulates."""

import numpy as np
from torch import Tensor

from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.goal_space import GoalSpace, make_sparse_reward
from lsr_lightning.tasks.mujoco.simulator import SimulatedTask, SimulatorStep
from lsr_lightning.tasks.normalized_task import NormalizedTask


class SparseGoalTask(NormalizedTask, SimulatedTask):
    """The reward is 1 if the achieved goal is within `goal_radius` of the desired goal, and otherwise 0."""

    goal_space: GoalSpace
    goal_radius: float
    tolerance = 0.15

    def create_goal_space(self, achieved_slice: slice, desired_slice: slice) -> None:
        self.goal_space = GoalSpace(achieved_slice, desired_slice, make_sparse_reward(self.goal_radius))

    def reward(self, step: SimulatorStep) -> Array:
        space = self.goal_space
        return space.reward_function(step.after[:, space.achieved_slice], step.after[:, space.desired_slice])

    def score(self, obs: Array, failed: Array) -> dict[str, Array]:
        distance = np.linalg.norm(
            obs[:, self.goal_space.achieved_slice] - obs[:, self.goal_space.desired_slice], axis=1
        )
        return {"success": distance <= self.goal_radius, "final_distance": distance}

    def separation(self, obs: Tensor, other: Tensor) -> Tensor:
        return (self.goal_state(obs) - self.goal_state(other)).norm(dim=-1)

    def distance(self, obs: Tensor) -> Tensor:
        return (self.goal_state(obs) - self._scale_goal(self.goal_space.get_desired(obs))).norm(dim=-1)

    def goal_state(self, obs: Tensor) -> Tensor:
        return self._scale_goal(self.goal_space.get_achieved(obs))

    def goal_examples(self, count: int, rng: np.random.Generator) -> Array:
        examples = self.draw_starts(count, rng)
        examples[:, self.goal_space.achieved_slice] = examples[:, self.goal_space.desired_slice]
        return examples

    def position(self, obs: Tensor) -> Tensor:
        return self.goal_space.get_achieved(obs)[..., [0, min(1, self.goal_space.size - 1)]]

    def _scale_goal(self, goal: Tensor) -> Tensor:
        return goal * (self.tolerance / self.goal_radius)
