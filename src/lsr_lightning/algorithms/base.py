"""The interface between a player and its learning algorithm."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lsr_lightning.config.schema import LearnerConfig
from lsr_lightning.data.transitions import TransitionBatch


@dataclass(frozen=True)
class AlgorithmContext:
    """The sizes and settings from which an algorithm builds its networks."""

    state_size: int  # of the encoded observation, including the skill embedding
    action_size: int
    lr: float
    learner: LearnerConfig
    dtype: torch.dtype = torch.float32  # of hidden layers
    actor_mask: Tensor | None = None  # bool [state_size]: the inputs that the actor may see, if not all


class Algorithm(nn.Module, ABC):
    """An off-policy algorithm for continuous actions. The player samples its batches and computes their rewards.

    All state that `update` changes must be a parameter, a buffer or optimizer state, so that checkpoints hold it.

    Attributes:
        actor: The policy that is trained. It must have the parameters of the module that `build_actor` returns.
        critic: Maps state [B, S] and action [B, A] to values [ensemble size, B]. Required only if a reward term or
            a turn schedule reads this player's critic.
    """

    actor: nn.Module
    critic: nn.Module

    @dataclass
    class Options:
        """The typed schema of the player's `algorithm_options`."""

    def __init__(self, context: AlgorithmContext, options: Any) -> None:
        super().__init__()
        self.context = context
        self.options = options
        self.update_count = 0  # the caller increments it after each `update`

    @classmethod
    @abstractmethod
    def build_actor(cls, context: AlgorithmContext, options: Any) -> nn.Module:
        """Returns a module that maps `(state [B, S], noise=None)` to actions [B, A] in [-1, 1].

        `noise` [B, A] is standard normal during exploration. If it is None or zero, the action is deterministic.
        """

    @abstractmethod
    def get_optimizers(self) -> list[torch.optim.Optimizer]:
        """Returns the optimizers, which the constructor must have created."""

    @abstractmethod
    def update(self, batch: TransitionBatch, generator: torch.Generator) -> dict[str, Tensor]:
        """Learns from one minibatch, and returns detached tensors whose means are logged.

        For exact resume, draw all random numbers from `generator`.
        """

    def setup(self, device: torch.device) -> None:
        """Called whenever the optimizers' states are replaced, as by each `Trainer.fit`. All is on `device` by then."""

    def set_progress(self, progress: float) -> None:
        """Called before each iteration's updates, with the completed fraction of `schedule_steps`."""

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.update_count)

    def set_extra_state(self, state: Tensor) -> None:
        self.update_count = int(state)
