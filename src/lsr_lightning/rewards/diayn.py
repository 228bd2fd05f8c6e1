"""The skill reward of the paper and of DIAYN (Eysenbach et al., 2019)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lsr_lightning.algorithms.optimization import apply_gradient_step, build_adam
from lsr_lightning.config.fields import config_field
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.networks.mlp import build_mlp
from lsr_lightning.rewards.term import Experience, RewardContext, RewardTerm


class DiscriminatorReward(RewardTerm):
    """The paper's skill reward (Eq. 1): log q(z|s') - log p(z). Its -log π is SAC's entropy term."""

    requires_skills = True

    @dataclass
    class Options:
        width: int = config_field("Units in each of two hidden layers.", 256, minimum=1, maximum=4096)
        lr: float = config_field("Learning rate of q.", 2e-4, exclusive_minimum=0, maximum=1)
        fit_share: float = config_field("Updates of q per update of the player.", 1.0, exclusive_minimum=0, maximum=16)
        noise: float = config_field("Input noise in training, relative to each coordinate's std.", 0.0, minimum=0)
        raw_noise: float = config_field("Absolute std that is added to that of `noise`.", 0.0, minimum=0)

    def __init__(self, context: RewardContext, options: Options) -> None:
        super().__init__(context, options)
        state_size = len(context.get_skill_state(context.example_observation))
        self.q = build_mlp(state_size, [options.width] * 2, context.num_skills)
        self.optimizer = build_adam(self.q, options.lr)

    def forward(self, steps: Steps) -> Tensor:
        next_state = self.context.get_skill_state(steps.view[:, 1:])
        log_q = self.q(next_state).log_softmax(-1).take_along_dim(steps.skill[:, None, None], -1).squeeze(-1)
        log_p = -math.log(self.context.num_skills)
        return log_q - log_p

    def fit(self, experience: Experience) -> dict[str, Tensor]:
        assert self.optimizer
        replay = experience.replays[self.context.player]
        for _ in range(experience.scale_update_count(self.options.fit_share)):
            steps = replay.sample(self.context.batch_size, 1, experience.generator)
            next_state = self.context.get_skill_state(self.context.transform_to_frame(steps)[:, 1])
            logits = self.q(self._add_noise(next_state, experience.generator))
            loss = apply_gradient_step(self.optimizer, cross_entropy(logits, steps.skill))
        return {"loss": loss, "accuracy": (logits.argmax(-1) == steps.skill).float().mean()}

    def _add_noise(self, state: Tensor, generator: torch.Generator) -> Tensor:
        """Input noise keeps q from saturating on small differences of posture."""
        if not (self.options.noise or self.options.raw_noise):
            return state
        std = self.options.noise * state.std(0, correction=0) + self.options.raw_noise
        return state + std * torch.randn(state.shape, generator=generator, device=state.device)
