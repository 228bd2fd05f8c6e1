"""The definition of the task that players learn from."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from lsr_lightning.data.replay_buffer import ReplayBuffer, Steps
from lsr_lightning.tasks.contract import Task


class Objective(nn.Module, ABC):
    """The task's reward and goal distance, which are either the true ones or learned from goal examples."""

    is_learned: bool  # if true, the true reward must not reach any player
    has_goal: bool  # whether `distance` is defined

    @abstractmethod
    def reward(self, steps: Steps) -> Tensor:
        """Returns the reward of each step, [B, n]."""

    @abstractmethod
    def distance(self, obs: Tensor) -> Tensor:
        """Maps observations [..., D] to distances from the goal [...]."""

    def label_rewards(self, next_obs: Tensor, reward: Tensor) -> Tensor:
        """Returns the rewards [..., 1] to store for steps that ended in `next_obs` [..., D] with `reward`."""
        return reward

    def update(self, replay: ReplayBuffer, update_count: int, generator: torch.Generator) -> dict[str, Tensor]:
        """Takes `update_count` gradient steps, and returns scalars to log."""
        return {}

    def get_optimizers(self) -> list[torch.optim.Optimizer]:
        return []


class GroundTruthObjective(Objective):
    """The task's own reward and distance."""

    is_learned = False

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        self.has_goal = task.has_goal

    def reward(self, steps: Steps) -> Tensor:
        return steps.reward / self.task.reward_scale

    def distance(self, obs: Tensor) -> Tensor:
        return self.task.distance(obs)
