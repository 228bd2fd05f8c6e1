"""The TorchRL transform that gives each turn of a goal-conditioned task its own goal, without a reset."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torchrl.envs import Transform

from lsr_lightning.tasks.contract import Array, Task

GoalSampler = Callable[[int, np.random.Generator], Array]  # maps a count and a generator to raw goals [count, G]


class GoalSetting(Transform):
    """Replaces the desired goal in `observation`. It must follow `TurnTaking`, whose `turn_step` it reads.

    A `GoalWriter` must precede `TurnTaking`, so that the turn schedule sees the turn's goal and not the env's.

    The turns of every player get a goal, so that a reward for the forward player's value is averaged over the goals.

    Args:
        return_share: The fraction of turns whose goal is instead what their env achieved at its last reset.
    """

    def __init__(
        self, task: Task, sample_goals: GoalSampler, num_envs: int, seed: int, return_share: float = 0.0
    ) -> None:
        super().__init__()
        assert task.goal_space
        self.task = task
        self.goal_space = task.goal_space
        self.sample_goals = sample_goals
        self.rng = np.random.default_rng(seed)
        self.goals = np.array(sample_goals(num_envs, self.rng), float)
        self.return_share = return_share
        self.initial_goals = np.full_like(self.goals, np.nan)  # NaN while an env awaits its reset

    def label_rollout(self, rollout: TensorDictBase) -> None:
        """Sets each step's reward, and the desired goal of its next observation, from the goal of that step."""
        next_obs = rollout["next", "observation"]
        next_obs[..., self.goal_space.desired_slice] = self.goal_space.get_desired(rollout["observation"])
        rollout["next", "reward"] = self.goal_space.compute_reward(*self.goal_space.get_goals(next_obs))[..., None]

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {
            "goals": torch.tensor(self.goals),
            "initial_goals": torch.tensor(self.initial_goals),
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any], **kwargs: Any) -> None:
        self.goals = state["goals"].numpy().copy()
        self.initial_goals = state["initial_goals"].numpy().copy()
        self.rng.bit_generator.state = state["rng"]

    def _reset(self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase) -> TensorDictBase:
        achieved = self.goal_space.get_achieved(tensordict_reset.get("observation")).numpy() + self._get_offset()
        self.initial_goals = np.where(np.isnan(self.initial_goals), achieved, self.initial_goals)
        return self.write_goals(tensordict_reset)

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        env_indices = np.flatnonzero(next_tensordict.get("turn_step").numpy() == 0)
        if len(env_indices):
            is_return = self.rng.random((len(env_indices), 1)) < self.return_share
            task_goals = self.sample_goals(len(env_indices), self.rng)
            self.goals[env_indices] = np.where(is_return, self.initial_goals[env_indices], task_goals)
            self.initial_goals[next_tensordict.get("done").numpy()[:, 0]] = np.nan
        return self.write_goals(next_tensordict)

    def write_goals(self, tensordict: TensorDictBase) -> TensorDictBase:
        tensordict.get("observation").numpy()[:, self.goal_space.desired_slice] = self.goals - self._get_offset()
        return tensordict

    def _get_offset(self) -> Array:
        return np.broadcast_to(self.task.observation_offset, self.task.observation_size)[self.goal_space.desired_slice]


class GoalWriter(Transform):
    """Applies `write_goals` to each observation."""

    def __init__(self, write_goals: Callable[[TensorDictBase], TensorDictBase]) -> None:
        super().__init__()
        self.write_goals = write_goals

    def _reset(self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase) -> TensorDictBase:
        return self.write_goals(tensordict_reset)

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        return self.write_goals(next_tensordict)
