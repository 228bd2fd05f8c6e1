"""The skill reward for goal-conditioned tasks."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lsr_lightning.config.fields import config_field
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.errors import InputError
from lsr_lightning.rewards.term import Experience, RewardContext, RewardTerm
from lsr_lightning.utils.distributed import all_reduce_mean_

_SAMPLE_COUNT = 8192


class GoalDisplacementReward(RewardTerm):
    """u_z · (g' - g) / σ, for the achieved goal g, a fixed unit vector u_z, and each coordinate's RMS step σ.

    A coordinate that rarely changes, such as an object's position, has a small σ, so moving it pays most.
    """

    requires_skills = True

    @dataclass
    class Options:
        floor: float = config_field("Lower bound of σ, relative to its largest entry.", 0.1, minimum=0, maximum=1)

    def __init__(self, context: RewardContext, options: Options) -> None:
        super().__init__(context, options)
        if not context.task.goal_space:
            raise InputError("this term is for a goal-conditioned task")
        self.goal_space = context.task.goal_space
        self.U = nn.Buffer(_sample_directions(context.num_skills, self.goal_space.size))
        self.inverse_sigma = nn.Buffer(torch.zeros(self.goal_space.size))

    def forward(self, steps: Steps) -> Tensor:
        displacement = self.goal_space.get_achieved(steps.obs).diff(dim=1)
        return (self.U[steps.skill, None] * displacement * self.inverse_sigma).sum(-1)

    def fit(self, experience: Experience) -> dict[str, Tensor]:
        steps = experience.replays[self.context.player].sample(_SAMPLE_COUNT, 1, experience.generator)
        sigma = all_reduce_mean_(self.goal_space.get_achieved(steps.obs).diff(dim=1).square().mean((0, 1))).sqrt()
        self.inverse_sigma.copy_(1 / (sigma.clamp(min=self.options.floor * sigma.max()) + 1e-8))
        return {}


def _sample_directions(count: int, size: int) -> Tensor:
    """Returns unit vectors [count, size]: the rows of random orthogonal matrices, each followed by its negative."""
    bases = torch.linalg.qr(torch.randn(math.ceil(count / size), size, size)).Q
    return torch.stack([bases, -bases], 2).reshape(-1, size)[:count]
