"""Gymnasium's goal interface. Worker processes import this module, so it must not import torch."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from lsr_lightning.errors import RunError, wrap_user_errors
from lsr_lightning.tasks.gymnasium.spaces import Array, Layout

_SUCCESS_KEYS = ("is_success", "success")
_PROBE_ROW_COUNT = 7


def is_goal_env(env: gymnasium.Env[Any, Any], layout: Layout) -> bool:
    """Returns whether `env` has `compute_reward`, and observes `achieved_goal` and `desired_goal` of one shape."""
    shapes = {tuple(keys): shape for keys, shape in layout}
    goal_shape = shapes.get(("achieved_goal",))
    return (
        goal_shape is not None
        and goal_shape == shapes.get(("desired_goal",))
        and env.has_wrapper_attr("compute_reward")
    )


class GoalInterface:
    """Calls `compute_reward` of a goal env on batches, whether or not it is vectorized."""

    def __init__(self, env: gymnasium.Env[Any, Any], label: str) -> None:
        self.label = f"{label}: compute_reward"
        self.reward_function = env.get_wrapper_attr("compute_reward")
        self.goal_shape = env.observation_space["desired_goal"].shape  # type: ignore[index]
        self.is_vectorized: bool | None = None

    def compute_reward(self, achieved: Array, desired: Array) -> Array:
        """Maps goals [N, G] to rewards [N]. Relabeled steps have no `info`, so the env gets empty ones."""
        achieved, desired = (goals.reshape(-1, *self.goal_shape) for goals in (achieved, desired))
        with wrap_user_errors(f"{self.label}, whose info is empty unless goal_conditioned=false,"):
            if self.is_vectorized is None and len(achieved) >= _PROBE_ROW_COUNT:
                self.is_vectorized = self._test_vectorization(achieved[:_PROBE_ROW_COUNT], desired[:_PROBE_ROW_COUNT])
            reward = (self._call_batched if self.is_vectorized else self._call_by_row)(achieved, desired)
        if not np.isfinite(reward).all():
            raise RunError(f"{self.label} returned NaN or infinity")
        return reward

    def is_success(self, obs: Mapping[str, Any], reward: float, info: Any) -> bool:
        """The env's own test in `info`, or else whether the reward is that at the desired goal."""
        for key in _SUCCESS_KEYS:
            if key in (info or {}):
                return bool(np.all(info[key]))
        with wrap_user_errors(self.label):
            return bool(reward >= self.reward_function(obs["desired_goal"], obs["desired_goal"], info))

    def _test_vectorization(self, achieved: Array, desired: Array) -> bool:
        # Half of the rows are at their goal, so that a function that reduces over the batch gives other values.
        achieved, desired = np.concatenate([achieved, desired]), np.concatenate([desired, desired])
        expected_reward = self._call_by_row(achieved, desired)
        with suppress(Exception):
            return np.allclose(self._call_batched(achieved, desired), expected_reward)
        return False

    def _call_batched(self, achieved: Array, desired: Array) -> Array:
        infos = np.full(len(achieved), {})
        return np.asarray(self.reward_function(achieved, desired, infos), float).reshape(len(achieved))

    def _call_by_row(self, achieved: Array, desired: Array) -> Array:
        rewards = [self.reward_function(*goals, {}) for goals in zip(achieved, desired, strict=True)]
        return np.array(rewards, float).reshape(len(achieved))
