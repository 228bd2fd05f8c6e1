"""Undoes the updates of an iteration that was paused, so that its checkpoint resumes exactly."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


class LearnerBackup:
    """A copy of the weights, the optimizer states and the states of the random generators."""

    def __init__(
        self, module: nn.Module, optimizers: Iterable[torch.optim.Optimizer], generators: Iterable[torch.Generator]
    ) -> None:
        self.module = module
        self.weights = _clone_values(module.state_dict())
        self.optimizer_states = {
            optimizer: {parameter: _clone_values(state) for parameter, state in optimizer.state.items()}
            for optimizer in optimizers
        }
        self.generator_states = {generator: generator.get_state() for generator in generators}

    def restore(self) -> None:
        self.module.load_state_dict(self.weights)
        for optimizer, saved_states in self.optimizer_states.items():
            for parameter in list(optimizer.state):
                if parameter in saved_states:
                    _restore_values(optimizer.state[parameter], saved_states[parameter])
                else:
                    del optimizer.state[parameter]
        for generator, state in self.generator_states.items():
            generator.set_state(state)


def _clone_values(state: dict[str, Any]) -> dict[str, Any]:
    return {key: value.clone() if isinstance(value, Tensor) else copy.deepcopy(value) for key, value in state.items()}


def _restore_values(state: dict[str, Any], saved_state: dict[str, Any]) -> None:
    """Writes tensors in place, because a captured graph holds their addresses."""
    for key, value in saved_state.items():
        if isinstance(value, Tensor):
            state[key].copy_(value)
        else:
            state[key] = value
