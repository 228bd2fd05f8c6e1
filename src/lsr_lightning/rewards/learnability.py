"""An adversary that seeks states of intermediate difficulty, and so avoids those that are hopeless."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lsr_lightning.config.fields import config_field
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.rewards.adversary import AdversaryReward
from lsr_lightning.rewards.term import Experience, RewardContext
from lsr_lightning.utils.distributed import all_reduce_mean_

_SAMPLE_COUNT = 512  # from each player's replay
_OUTLIER_FRACTION = 0.03  # at each end of the range of V
_MIN_REWARD = -0.5


class LearnabilityReward(AdversaryReward):
    """min(p / peak, (1 - p) / (1 - peak)), where p is the opponent's value at s', from 0 (lowest) to 1 (highest)."""

    @dataclass
    class Options(AdversaryReward.Options):
        peak: float = config_field("The p that earns most. Lower is harder.", 0.5, minimum=0.01, maximum=0.99)

    def __init__(self, context: RewardContext, options: Options) -> None:
        super().__init__(context, options)
        self.required_critics = [options.opponent]
        self.value_range = nn.Buffer(torch.tensor([0.0, 1.0]))

    def forward(self, steps: Steps) -> Tensor:
        low, high = self.value_range
        p = (self.context.value_functions[self.options.opponent](steps.obs[:, 1:]) - low) / (high - low + 1e-6)
        return torch.minimum(p / self.options.peak, (1 - p) / (1 - self.options.peak)).clamp(min=_MIN_REWARD)

    @torch.no_grad()
    def fit(self, experience: Experience) -> dict[str, Tensor]:
        replays = [replay for replay in experience.replays.values() if replay]
        obs = torch.cat([replay.sample(_SAMPLE_COUNT, 1, experience.generator).obs[:, 0] for replay in replays])
        value = self.context.value_functions[self.options.opponent](obs)
        quantiles = value.quantile(value.new_tensor([_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION]))
        self.value_range.copy_(all_reduce_mean_(quantiles))
        return {}
