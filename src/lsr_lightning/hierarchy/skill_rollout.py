"""Episodes on a course, advanced one skill at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from lsr_lightning.hierarchy.agent import TransferAgent
from lsr_lightning.tasks.contract import Array

_EPISODE_FIELDS = ("goal_index", "step_count", "failed")


class SkillRollout:
    """An episode ends at the last goal, at a failure or after `max_episode_steps`. Its env is then frozen."""

    def __init__(
        self,
        agent: TransferAgent,
        num_envs: int,
        max_episode_steps: int,
        seed: int,
        threads: int = 1,
        exact_physics: bool = True,
    ) -> None:
        self.agent = agent
        self.course = agent.course
        self.max_episode_steps = max_episode_steps
        self.world = self.course.world(agent.task, num_envs, threads, exact_physics)
        self.rng = np.random.default_rng(seed)
        self.goal_index = np.zeros(num_envs, np.int64)
        self.step_count = np.zeros(num_envs, np.int64)
        self.failed = np.zeros(num_envs, bool)
        self.reset_envs(np.arange(num_envs))

    @property
    def solved(self) -> Array:
        return self.goal_index == len(self.course.goals)

    @property
    def done(self) -> Array:
        return self.solved | self.failed | (self.step_count >= self.max_episode_steps)

    @property
    def xy(self) -> Array:
        return self.obs[:, :2]

    def compute_remaining_distance(self) -> Array:
        return self.course.compute_remaining_distance(self.xy, self.goal_index)

    def reset_envs(self, env_indices: Array) -> None:
        self.world.place(env_indices, self.course.draw_starts(self.agent.task, len(env_indices), self.rng))
        for name in _EPISODE_FIELDS:
            getattr(self, name)[env_indices] = 0
        self.obs = self.world.observe()

    def execute_skills(self, z: Array) -> Iterator[None]:
        """Runs the skills `z` [num_envs] for up to `skill_steps` steps, and yields after each step."""
        start = self.obs
        for _ in range(self.agent.skill_steps):
            is_active = ~self.done
            if not is_active.any():
                return
            outcome = self.world.step(self.agent.skill(z, self.obs, start), np.flatnonzero(is_active))
            self.obs = np.where((is_active & ~outcome.broken)[:, None], outcome.obs, self.obs)
            self.failed |= is_active & (outcome.failed | outcome.broken)
            next_goal_index = self.course.update_goal_index(self.xy, self.goal_index)
            self.goal_index = np.where(is_active & ~self.failed, next_goal_index, self.goal_index)
            self.step_count += is_active
            yield

    def state_dict(self) -> dict[str, Any]:
        episodes = {name: torch.tensor(getattr(self, name)) for name in _EPISODE_FIELDS}
        return {"world": self.world.state_dict(), "rng": self.rng.bit_generator.state, "episodes": episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.world.load_state_dict(state["world"])
        self.obs = self.world.observe()
        self.rng.bit_generator.state = state["rng"]
        for name in _EPISODE_FIELDS:
            setattr(self, name, state["episodes"][name].numpy().copy())
