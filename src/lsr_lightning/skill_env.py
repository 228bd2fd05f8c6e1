"""Frozen skills as the Discrete actions of any Gymnasium env."""

import copy
import os
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.spaces import Discrete

from lsr_lightning.api import load
from lsr_lightning.errors import InputError


class SkillEnv(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """An action is the index of a skill, and its reward is the sum over the steps for which that skill runs.

    `info["skill_steps"]` is the number of steps of `env` that an action took.

    Args:
        env: Must have the action shape of the task on which the skills were trained.
        skills: An agent, or a source that `load` accepts.
        skill_steps: The number of steps for which a skill runs, unless the episode ends earlier.
        skill_obs: Maps an observation of `env` to one of the skills' task, if the two differ.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        skills: Any,
        skill_steps: int = 15,
        skill_obs: Callable[[Any], Any] | None = None,
    ) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(
            self, skills=skills, skill_steps=skill_steps, skill_obs=skill_obs, _disable_deepcopy=True
        )
        super().__init__(env)
        self.agent = load(skills) if isinstance(skills, str | os.PathLike) else skills
        self.skill_steps = skill_steps
        self.skill_obs = skill_obs or (lambda obs: obs)
        if skill_steps < 1:
            raise InputError(f"skill_steps must be at least 1, not {skill_steps}")
        example_obs = self.skill_obs(env.observation_space.sample())
        # Raises if the agent has no skills, or another observation size.
        action_shape = self.agent.skill(0, example_obs, example_obs).shape
        if action_shape != env.action_space.shape:
            raise InputError(f"the skills return actions of shape {action_shape}, but env takes {env.action_space}")
        self.action_space = Discrete(self.agent.num_skills)
        self._cached_obs: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._cache_observation(obs)
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._cached_obs is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        start = self._cached_obs
        rewards = []
        for _ in range(self.skill_steps):
            env_action = self.agent.skill(action, self._cached_obs, start)
            obs, reward, terminated, truncated, info = self.env.step(env_action)
            self._cache_observation(obs)
            rewards.append(float(reward))
            if terminated or truncated:
                break
        return obs, sum(rewards), terminated, truncated, info | {"skill_steps": len(rewards)}

    def _cache_observation(self, obs: Any) -> None:
        self._cached_obs = copy.deepcopy(self.skill_obs(obs))  # an env may reuse its observation buffer
