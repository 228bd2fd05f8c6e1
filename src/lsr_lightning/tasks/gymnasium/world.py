"""A batch of Gymnasium envs, without automatic resets."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from lsr_lightning.errors import wrap_user_errors
from lsr_lightning.tasks.contract import Array, Outcome, World
from lsr_lightning.tasks.gymnasium.pool import Pool
from lsr_lightning.utils.tensors import to_arrays, to_tensors


class ObservationChanges:
    """Masks [D] of the observation's entries that a step has changed, and of those that differ between resets."""

    def __init__(self, observation_size: int) -> None:
        self.changed_by_step = np.zeros(observation_size, bool)
        self.changed_by_reset = np.zeros(observation_size, bool)
        self.first_reset_obs: Array | None = None

    def record_resets(self, obs: Array) -> None:
        """Takes initial observations [N, D]."""
        if self.first_reset_obs is None:
            self.first_reset_obs = obs[0].copy()
        self.changed_by_reset |= (obs != self.first_reset_obs).any(0)

    def record_steps(self, obs: Array, next_obs: Array) -> None:
        """Takes the observations [N, D] before and after a step."""
        self.changed_by_step |= (next_obs != obs).any(0)


class GymWorld(World):
    """A Gymnasium env samples its own initial states, so `place` calls its `reset` and ignores `obs`."""

    def __init__(
        self, pool: Pool, num_envs: int, observation_changes: ObservationChanges, label: str, has_goals: bool
    ) -> None:
        self.has_goals = has_goals
        self.pool = pool
        self.num_envs = num_envs
        self.observation_changes = observation_changes
        self.label = label
        self.obs = np.zeros((num_envs, len(observation_changes.changed_by_step)))
        self.pending_seeds: dict[int, int] = {}  # by env index; each is used for that env's next reset only
        self.is_success = np.zeros(num_envs, bool)  # of the last step, toward the env's own goal
        self.ignores_success = False  # whether an env continues after it terminates at its own goal

    def seed(self, seed: int) -> None:
        seeds = np.random.SeedSequence(seed).generate_state(self.num_envs).tolist()
        self.pending_seeds = dict(enumerate(seeds))

    def place(self, ids: Array, obs: Array) -> None:
        arguments = {env_index: [self.pending_seeds.pop(env_index, None)] for env_index in ids.tolist()}
        self.obs[ids] = self.pool.call("reset", arguments)
        self.observation_changes.record_resets(self.obs[ids])

    def observe(self) -> Array:
        return self.obs.copy()

    def step(self, action: Array, ids: Array | None = None) -> Outcome:
        env_indices = range(self.num_envs) if ids is None else ids.tolist()
        previous_obs = self.observe()
        reward = np.zeros(self.num_envs)
        terminated = np.zeros(self.num_envs, bool)
        truncated = np.zeros(self.num_envs, bool)
        results = self.pool.call("step", {index: [np.asarray(action[index])] for index in env_indices})
        for index, result in zip(env_indices, results, strict=True):
            self.obs[index], reward[index], terminated[index], truncated[index], self.is_success[index] = result
        if self.has_goals:  # a termination at the goal is no failure
            truncated |= terminated & self.is_success & (not self.ignores_success)
            terminated &= ~self.is_success
        self.observation_changes.record_steps(previous_obs, self.obs)
        broken = np.zeros(self.num_envs, bool)  # a non-finite value raises instead
        return Outcome(self.observe(), reward, terminated, broken, truncated & ~terminated)

    def get_step_info(self) -> dict[str, Array]:
        return {"success": self.is_success[:, None]}

    def call_envs(self, method: str, env_indices: Iterable[int] | None = None) -> list[Any]:
        """Calls a method of `GymInstance` that takes no argument, on the envs `env_indices` or on all."""
        return self.pool.call(method, dict.fromkeys(env_indices or range(self.num_envs), ()))

    def state_dict(self) -> dict[str, Any]:
        env_states = self.call_envs("state_dict")
        if None in env_states:
            return {}
        with wrap_user_errors(f"{self.label}: get_state"):
            return to_tensors({"envs": env_states, "obs": self.obs})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = to_arrays(state)
        self.pool.call("load_state_dict", {index: [env_state] for index, env_state in enumerate(state["envs"])})
        self.obs = state["obs"]
        self.pending_seeds = {}

    def close(self) -> None:
        self.pool.close()
