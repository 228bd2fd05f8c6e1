"""The skill reward of METRA (Park et al., 2024)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lsr_lightning.algorithms.optimization import apply_gradient_step, build_adam
from lsr_lightning.config.fields import config_field
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.errors import InputError
from lsr_lightning.networks.mlp import build_mlp
from lsr_lightning.networks.skill_encoding import make_circle_embeddings
from lsr_lightning.rewards.term import INFERENCE_CHUNK_SIZE, Experience, RewardContext, RewardTerm
from lsr_lightning.utils.normalization import RunningMeanStd

_CONSTRAINT_SLACK = 1e-3
_INITIAL_LAMBDA = 30.0
_NORMALIZER_DECAY = 0.9999  # for each update; slow, because a change of scale would violate the constraint on φ


class METRAReward(RewardTerm):
    """METRA: (φ(s') - φ(s)) · m_z, for a learned φ whose change in one step has a mean square of at most 1."""

    requires_skills = True

    @dataclass
    class Options:
        plane: bool = config_field("The m_z are unit vectors in a plane, not K centered one-hot vectors.", False)
        width: int = config_field("Units in each of two hidden layers.", 1024, minimum=1, maximum=4096)
        lr: float = config_field("Learning rate of φ and λ.", 1e-4, exclusive_minimum=0, maximum=1)
        fit_share: float = config_field("Updates of φ per update of the player.", 1.0, exclusive_minimum=0, maximum=16)

    def __init__(self, context: RewardContext, options: Options) -> None:
        super().__init__(context, options)
        K = context.num_skills
        if K < 2:
            raise InputError(f"this term needs {context.player}.skills=2 or more")
        m = make_circle_embeddings(K) if options.plane else (torch.eye(K) - 1 / K) * K / (K - 1)
        self.m = nn.Buffer(m, persistent=False)
        state_size = len(context.get_skill_state(context.example_observation))
        self.state_normalizer = RunningMeanStd(state_size, min_std=1e-3)
        self.phi = build_mlp(state_size, [options.width] * 2, m.shape[1])
        self.phi[-1].register_parameter("bias", None)  # it cancels in φ(s') - φ(s)
        self.log_lambda = nn.Parameter(torch.tensor(math.log(_INITIAL_LAMBDA)))
        self.optimizer = build_adam(self, options.lr)

    def forward(self, steps: Steps) -> Tensor:
        chunks = self.context.get_skill_state(steps.view).split(INFERENCE_CHUNK_SIZE)
        delta_phi = torch.cat([self._compute_delta_phi(states) for states in chunks])
        return (delta_phi * self.m[steps.skill, None]).sum(-1)

    def compute_loss(self, states: Tensor, skill: Tensor) -> Tensor:
        """The dual loss on `states` [B, 2, size]: φ maximizes r + λ c, and λ grows while the constraint c < 0."""
        delta_phi = self._compute_delta_phi(states)[:, 0]
        reward = (delta_phi * self.m[skill]).sum(-1)
        constraint = (1 - delta_phi.square().mean(-1)).clamp(max=_CONSTRAINT_SLACK)
        phi_loss = -(reward + self.log_lambda.exp().detach() * constraint).mean()
        lambda_loss = self.log_lambda * constraint.mean().detach()
        return phi_loss + lambda_loss

    def fit(self, experience: Experience) -> dict[str, Tensor]:
        assert self.optimizer
        batch_size = self.context.batch_size
        update_count = experience.scale_update_count(self.options.fit_share)
        steps = experience.replays[self.context.player].sample(update_count * batch_size, 1, experience.generator)
        states = self.context.get_skill_state(self.context.transform_to_frame(steps))
        self.state_normalizer.update(states[:, 0], 1 - _NORMALIZER_DECAY**experience.updates)
        for state_batch, skill in zip(states.split(batch_size), steps.skill.split(batch_size), strict=True):
            loss = apply_gradient_step(self.optimizer, self.compute_loss(state_batch, skill))
        return {"loss": loss, "lambda": self.log_lambda.detach().exp()}

    def _compute_delta_phi(self, states: Tensor) -> Tensor:
        return self.phi(self.state_normalizer(states)).diff(dim=1)
