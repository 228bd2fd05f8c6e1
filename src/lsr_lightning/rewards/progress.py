"""Rewards for approaching a state: the goal, a reset target or the task's initial state."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lsr_lightning.config.fields import config_field
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.errors import InputError
from lsr_lightning.rewards.term import RewardContext, RewardTerm


def compute_proximity(distance: Tensor) -> Tensor:
    """Returns exp(-d²/2). The exponent is clamped, because arithmetic on subnormal results is slow."""
    return (-distance.square().clamp(max=100) / 2).exp()


class GoalProgressReward(RewardTerm):
    """gain · (d - d') + near · exp(-d'²/2) - sharp · ln(d' + 0.05), where d is the distance to the goal."""

    requires_goal = True
    supports_relocation = True

    @dataclass
    class Options:
        gain: float = config_field("Weight of the decrease in distance.", 20.0)
        near: float = config_field("Weight of the bonus within a distance of about 1.", 1.0)
        sharp: float = config_field("Weight of the negative log distance, which rewards precision.", 0.0)

    def compute_distance(self, obs: Tensor) -> Tensor:
        return self.context.objective.distance(obs)

    def forward(self, steps: Steps) -> Tensor:
        distances = self.compute_distance(steps.obs)
        distance = distances[:, :-1]
        next_distance = distances[:, 1:]
        return (
            self.options.gain * (distance - next_distance)
            + self.options.near * compute_proximity(next_distance)
            - self.options.sharp * (next_distance + 0.05).log()
        )


class ResetStateProgressReward(GoalProgressReward):
    """The reset controller's reward: `progress` toward one of the task's fixed reset states."""

    requires_goal = False

    @dataclass
    class Options(GoalProgressReward.Options):
        pose: int = config_field("Index of the task's reset state: 0, 1 or 2.", 0, minimum=0)

    def __init__(self, context: RewardContext, options: Options) -> None:
        super().__init__(context, options)
        targets = context.task.get_reset_targets()
        if options.pose >= len(targets):
            raise InputError(f"pose={options.pose}, but the task has {len(targets)} reset states, indexed from 0")
        self.target = nn.Buffer(torch.tensor(targets[options.pose]).float(), persistent=False)

    def compute_distance(self, obs: Tensor) -> Tensor:
        return self.context.task.separation(obs, self.target)


class InitialStateProgressReward(GoalProgressReward):
    """The reset reward of forward-backward RL: `progress` toward the task's initial state."""

    requires_goal = False

    def compute_distance(self, obs: Tensor) -> Tensor:
        task = self.context.task
        return task.compute_start_distance(obs) * task.tolerance


class InitialStateReward(RewardTerm):
    """The reset reward of Leave No Trace: 0 at the task's initial state, falling to -1 with the distance from it."""

    def forward(self, steps: Steps) -> Tensor:
        start_distance = self.context.task.compute_start_distance(steps.obs[:, 1:])
        return -(start_distance / 3).tanh() * (start_distance >= 1)
