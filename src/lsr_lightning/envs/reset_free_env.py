"""The env that players train in."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Bounded, Unbounded

from lsr_lightning.envs.task_env import InitialStateSampler, TaskEnv
from lsr_lightning.tasks.contract import Array, Task, World


class ResetFreeEnv(TaskEnv):
    """Takes actions in [-1, 1]. Only the first full reset moves the robots, so a new collector continues from here.

    If the task has `step_info_sizes`, the key `step_info` holds those measurements, concatenated in that order.

    Args:
        rescale_action: Maps the keys of a step to its actions in the task's units.
    """

    def __init__(
        self,
        task: Task,
        world: World,
        sample_initial_states: InitialStateSampler,
        rescale_action: Callable[[TensorDictBase], Tensor],
        seed: int = 0,
    ) -> None:
        super().__init__(task, world, sample_initial_states, seed)
        self.rescale_action = rescale_action
        self.step_info_shape = (*self.batch_size, sum(task.step_info_sizes.values()))
        if task.step_info_sizes:
            self.observation_spec["step_info"] = Unbounded(self.step_info_shape)
        self.action_spec = Bounded(-1, 1, (*self.batch_size, task.action_size))
        self.is_initialized = False

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {
            "world": self.world.state_dict(),
            "rng": self.rng.bit_generator.state,
            "is_initialized": self.is_initialized,
        }

    def load_state_dict(self, state: dict[str, Any], **kwargs: Any) -> None:
        """If the world's state could not be saved, `is_initialized` is false afterwards."""
        self.rng.bit_generator.state = state["rng"]
        self.is_initialized = state["is_initialized"] and bool(state["world"])
        if self.is_initialized:
            self.world.load_state_dict(state["world"])
        else:
            self.world.seed(int(self.rng.integers(2**63)))  # or its initial states would repeat

    def _reset(self, tensordict: TensorDictBase | None, **kwargs: Any) -> TensorDictBase:
        observation = super()._reset(tensordict, **kwargs)
        if self.task.step_info_sizes:
            observation.set("step_info", torch.zeros(self.step_info_shape))
        return observation

    def _reset_all(self) -> Array:
        if self.is_initialized:
            return self._reset_envs(np.arange(0))
        obs = super()._reset_all()
        self.task.calibrate(obs)
        self.is_initialized = True
        return obs

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        next_step = self._step_world(self.rescale_action(tensordict).numpy())
        if self.task.step_info_sizes:
            info = self.world.get_step_info()
            columns = np.concatenate([info[key] for key in self.task.step_info_sizes], axis=1, dtype=np.float32)
            next_step.set("step_info", torch.from_numpy(columns))
        return next_step
