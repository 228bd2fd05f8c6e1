"""The backward reward of MEDAL (Sharma et al., 2022)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from lsr_lightning.algorithms.optimization import apply_gradient_step, build_adam
from lsr_lightning.config.fields import config_field
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.errors import InputError
from lsr_lightning.networks.mlp import build_mlp
from lsr_lightning.rewards.term import Experience, RewardContext, RewardTerm
from lsr_lightning.rewards.vice import compute_mixup_loss


class DemonstrationMatchReward(RewardTerm):
    """-ln(1 - C(s')), where the classifier C separates the demonstrations' states from this player's."""

    @dataclass
    class Options:
        width: int = config_field("Units in the hidden layer of C.", 128, minimum=1, maximum=4096)
        lr: float = config_field("Learning rate of C.", 3e-4, exclusive_minimum=0, maximum=1)
        fit_share: float = config_field("Updates of C per update of the player.", 0.4, exclusive_minimum=0, maximum=16)

    def __init__(self, context: RewardContext, options: Options) -> None:
        super().__init__(context, options)
        if context.demonstrated_obs is None:
            raise InputError("this term needs demonstrations=FILE")
        self.demonstrated_obs = nn.Buffer(context.demonstrated_obs, persistent=False)
        self.C = build_mlp(len(context.task.skill_state(context.example_observation)), [options.width], 1)
        self.optimizer = build_adam(self.C, options.lr)

    def forward(self, steps: Steps) -> Tensor:
        return softplus(self.C(self.context.task.skill_state(steps.obs[:, 1:])))  # of C's logit

    def fit(self, experience: Experience) -> dict[str, Tensor]:
        assert self.optimizer
        replay = experience.replays[self.context.player]
        generator = experience.generator
        batch_size = self.context.batch_size
        for _ in range(experience.scale_update_count(self.options.fit_share)):
            indices = torch.randint(
                len(self.demonstrated_obs), (batch_size,), generator=generator, device=replay.device
            )
            visited_obs = replay.data["next_obs"][replay.sample_indices(batch_size, generator)]
            states = self.context.task.skill_state(torch.cat([self.demonstrated_obs[indices], visited_obs]))
            loss = apply_gradient_step(self.optimizer, compute_mixup_loss(self.C, states, generator))
        return {"loss": loss}
