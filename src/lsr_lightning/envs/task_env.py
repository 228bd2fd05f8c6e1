"""A task as a batched TorchRL env."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from lsr_lightning.errors import RunError, wrap_user_errors
from lsr_lightning.tasks.contract import Array, Task, World, require_finite, validate_outcome

# Maps a count and a generator to observations [count, D], or to one observation [D] for all.
InitialStateSampler = Callable[[int, np.random.Generator], Array]


def make_done_spec(shape: torch.Size) -> Composite:
    flags = ("done", "terminated", "truncated")
    return Composite({key: Categorical(2, (*shape, 1), dtype=torch.bool) for key in flags}, shape=shape)


class TaskEnv(EnvBase):
    """Has one env for each robot of `world`. Actions are in the task's `action_range`.

    `terminated` marks a failure, and `truncated` any other reason for a reset. If the simulation diverged, `broken`
    is set as well, and the transition is invalid.
    """

    def __init__(self, task: Task, world: World, sample_initial_states: InitialStateSampler, seed: int = 0) -> None:
        num_envs = len(world.observe())
        super().__init__(batch_size=torch.Size([num_envs]))
        self.task = task
        self.world = world
        self.sample_initial_states = sample_initial_states
        self.label = type(task).__name__
        self._set_seed(seed)
        self.observation_spec = Composite(
            observation=Unbounded((num_envs, task.observation_size)),
            broken=Categorical(2, (num_envs, 1), dtype=torch.bool),
            shape=(num_envs,),
        )
        action_shape = (num_envs, task.action_size)
        low, high = (torch.tensor(bound, dtype=torch.float32).expand(action_shape) for bound in task.action_range)
        self.action_spec = Bounded(low, high, action_shape)
        self.reward_spec = Unbounded((num_envs, 1))
        self.done_spec = make_done_spec(self.batch_size)

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.world.close()
        super().close(raise_if_closed=raise_if_closed)

    def _reset(self, tensordict: TensorDictBase | None, **kwargs: Any) -> TensorDictBase:
        mask = None if tensordict is None else tensordict.get("_reset", None)
        obs = self._reset_all() if mask is None else self._reset_envs(np.flatnonzero(mask))
        return self._to_tensordict(observation=self.task.to_float32(obs), broken=np.zeros(self.batch_size, bool))

    def _reset_all(self) -> Array:
        return self._reset_envs(np.arange(self.batch_size[0]))

    def _reset_envs(self, env_indices: Array) -> Array:
        """Returns the raw observations of all envs."""
        if len(env_indices):
            with wrap_user_errors(f"{self.label}: place"):
                states = self.sample_initial_states(len(env_indices), self.rng)
                states = np.broadcast_to(states, (len(env_indices), self.task.observation_size))
                self.world.place(env_indices, states.copy())
        obs = np.asarray(self.world.observe())
        expected_shape = (self.batch_size[0], self.task.observation_size)
        if obs.shape != expected_shape:
            raise RunError(f"{self.label}: observe returned shape {obs.shape}; expected {expected_shape}")
        return obs

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        return self._step_world(tensordict.get("action").detach().numpy())

    def _step_world(self, action: Array) -> TensorDictBase:
        with wrap_user_errors(f"{self.label}: step"):
            outcome = self.world.step(action)
        outcome = validate_outcome(outcome, len(action), self.task.observation_size, self.label)
        truncated = outcome.broken | outcome.truncated
        return self._to_tensordict(
            observation=require_finite(self.task.to_float32(outcome.obs), self.label, "observation"),
            reward=outcome.reward.astype(np.float32),
            broken=outcome.broken,
            terminated=outcome.failed,
            truncated=truncated,
            done=outcome.failed | truncated,
        )

    def _set_seed(self, seed: int | None) -> None:
        self.rng = np.random.default_rng(seed)
        self.world.seed(seed or 0)

    def _to_tensordict(self, **arrays: Array) -> TensorDictBase:
        tensors = {key: torch.from_numpy(array.reshape(len(array), -1)) for key, array in arrays.items()}
        return TensorDict(tensors, self.batch_size)
