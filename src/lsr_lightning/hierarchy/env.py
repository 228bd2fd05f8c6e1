"""A TorchRL env whose action is a skill."""

from dataclasses import astuple
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from lsr_lightning.config.schema import NavigationRewardConfig
from lsr_lightning.envs.task_env import make_done_spec
from lsr_lightning.hierarchy.skill_rollout import SkillRollout
from lsr_lightning.tasks.contract import Array


class MetaEnv(EnvBase):
    """One step runs one skill. A full reset continues the episodes of `skill_rollout` from their current state.

    Beside the controller's `state`, an observation holds `value_upper_bound`, `solved`, and the `step_count` of
    low-level steps in the last decision.
    """

    def __init__(self, skill_rollout: SkillRollout, reward_weights: NavigationRewardConfig) -> None:
        shape = torch.Size([len(skill_rollout.obs)])
        super().__init__(batch_size=shape)
        self.skill_rollout = skill_rollout
        self.reward_weights = reward_weights
        self.observation_spec = Composite(
            state=Unbounded((*shape, skill_rollout.agent.state_size)),
            value_upper_bound=Unbounded(shape),
            solved=Categorical(2, shape, dtype=torch.bool),
            step_count=Unbounded(shape, dtype=torch.int64),
            shape=shape,
        )
        self.action_spec = Categorical(skill_rollout.agent.num_actions, shape)
        self.reward_spec = Unbounded((*shape, 1))
        self.done_spec = make_done_spec(shape)

    def _reset(self, tensordict: TensorDictBase | None, **kwargs: Any) -> TensorDictBase:
        if tensordict is not None and "_reset" in tensordict:
            self.skill_rollout.reset_envs(np.flatnonzero(tensordict.get("_reset").numpy()))
        return self._observe(step_count=np.zeros(self.batch_size, np.int64))

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        rollout = self.skill_rollout
        weights = self.reward_weights
        previous_distance = rollout.compute_remaining_distance()
        previous_goal_index = rollout.goal_index.copy()
        previous_step_count = rollout.step_count.copy()
        for _ in rollout.execute_skills(tensordict.get("action").numpy()):
            pass
        d = rollout.course.distance(rollout.xy, rollout.goal_index)
        reward = weights.scale * (
            weights.progress * (previous_distance - rollout.compute_remaining_distance())
            - weights.distance * d
            + weights.near * np.exp(-(d**2))
            + weights.arrival * (rollout.goal_index - previous_goal_index)
            + weights.completed * rollout.goal_index
            - weights.failure * rollout.failed
        )
        terminated = rollout.solved | rollout.failed
        return self._observe(
            step_count=rollout.step_count - previous_step_count,
            reward=reward.astype(np.float32)[:, None],
            terminated=terminated[:, None],
            truncated=(rollout.done & ~terminated)[:, None],
            done=rollout.done[:, None],
        )

    def _compute_value_upper_bound(self) -> Array:
        """Progress sums to at most the remaining distance, and each goal's bonus is earned once."""
        rollout = self.skill_rollout
        weights = self.reward_weights
        if weights.near or weights.completed or min(astuple(weights)) < 0:  # these can be earned repeatedly
            return np.full(self.batch_size, np.inf)
        remaining_goal_count = len(rollout.course.goals) - rollout.goal_index
        return weights.scale * (
            weights.progress * rollout.compute_remaining_distance() + weights.arrival * remaining_goal_count
        )

    def _observe(self, **arrays: Any) -> TensorDictBase:
        rollout = self.skill_rollout
        observation = {
            "state": rollout.agent.encode(torch.tensor(rollout.obs).float(), torch.tensor(rollout.goal_index)),
            "value_upper_bound": self._compute_value_upper_bound().astype(np.float32),
            "solved": rollout.solved,
        }
        return TensorDict(observation | arrays, self.batch_size)

    def _set_seed(self, seed: int | None) -> None:
        self.skill_rollout.rng = np.random.default_rng(seed)
