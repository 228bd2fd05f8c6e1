"""A custom reward term and a custom feature map. The method file restless.yaml uses both."""

from dataclasses import dataclass

import torch

from lsr_lightning.game.policy import Features
from lsr_lightning.rewards.term import RewardTerm


class Speed(RewardTerm):
    """The distance moved in each step, clipped to `cap` meters."""

    @dataclass
    class Options:
        cap: float = 0.1

    def forward(self, steps):
        xy = self.context.task.position(steps.obs)  # [batch, steps + 1, 2]
        return xy.diff(dim=1).norm(dim=-1).clamp(max=self.options.cap)  # [batch, steps]


class WithRange(Features):
    """Appends log(1 + distance to the goal) to the task's features."""

    def __call__(self, obs):
        return torch.cat([self.task.features(obs), self.task.distance(obs)[..., None].log1p()], -1)
