"""The skill reward of DADS (Sharma et al., 2020)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lsr_lightning.algorithms.optimization import apply_gradient_step, build_adam
from lsr_lightning.config.fields import config_field
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.networks.mlp import build_mlp
from lsr_lightning.rewards.term import INFERENCE_CHUNK_SIZE, Experience, RewardContext, RewardTerm
from lsr_lightning.utils.normalization import RunningMeanStd

_COMPONENT_COUNT = 4


class DADSReward(RewardTerm):
    """DADS: ln q(Δs|s, z) - ln mean_k q(Δs|s, k), for learned skill dynamics q.

    q is a mixture of unit-variance Gaussians over the standardized Δs. Under `xy_prior` it predicts the change in
    x and y from the skill alone. It is fitted to the newest steps, as in on-policy DADS.
    """

    requires_skills = True

    @dataclass
    class Options:
        width: int = config_field("Units in each of two hidden layers.", 512, minimum=1, maximum=4096)
        lr: float = config_field("Learning rate of q.", 3e-4, exclusive_minimum=0, maximum=1)
        fit_share: float = config_field(
            "Updates of q per update of the player.", 0.125, exclusive_minimum=0, maximum=16
        )
        recent: int = config_field("q is fitted to this many of the newest steps.", 2000, minimum=1)

    def __init__(self, context: RewardContext, options: Options) -> None:
        super().__init__(context, options)
        state_size = len(context.get_skill_state(context.example_observation))
        self.state_input_size = 0 if context.xy_prior else state_size
        self.state_normalizer = RunningMeanStd(self.state_input_size, min_std=1e-3)
        self.delta_normalizer = RunningMeanStd(state_size, min_std=1e-3)
        # For each component, a logit and a mean.
        output_size = _COMPONENT_COUNT * (1 + state_size)
        self.q = build_mlp(self.state_input_size + context.num_skills, [options.width] * 2, output_size)
        self.one_hot = nn.Buffer(torch.eye(context.num_skills), persistent=False)
        self.optimizer = build_adam(self.q, options.lr)

    def forward(self, steps: Steps) -> Tensor:
        states, deltas = self._get_state_deltas(steps.view)
        # The added dimension is broadcast against all skills.
        chunks = zip(
            states[:, :, None].split(INFERENCE_CHUNK_SIZE), deltas[:, :, None].split(INFERENCE_CHUNK_SIZE), strict=True
        )
        log_q = torch.cat([self.compute_log_q(state, delta, self.one_hot) for state, delta in chunks])
        log_q_z = log_q.take_along_dim(steps.skill[:, None, None], -1)
        return math.log(self.context.num_skills) - (log_q - log_q_z).clamp(-50, 50).logsumexp(-1)

    def compute_log_q(self, state: Tensor, delta: Tensor, z: Tensor) -> Tensor:
        """Returns ln q(Δs|s, z), up to a constant. `z` is one-hot, and the leading dimensions broadcast."""
        inputs = z
        if self.state_input_size:
            shape = torch.broadcast_shapes(state.shape[:-1], z.shape[:-1])
            inputs = torch.cat([self.state_normalizer(state).expand(*shape, -1), z.expand(*shape, -1)], -1)
        output = self.q(inputs).unflatten(-1, (_COMPONENT_COUNT, -1))
        log_weights = output[..., 0].log_softmax(-1)
        squared_error = (self.delta_normalizer(delta)[..., None, :] - output[..., 1:]).square().sum(-1)
        return (log_weights - squared_error / 2).logsumexp(-1)

    def fit(self, experience: Experience) -> dict[str, Tensor]:
        assert self.optimizer
        steps = experience.replays[self.context.player].get_recent_steps(self.options.recent)
        states, deltas = self._get_state_deltas(self.context.transform_to_frame(steps))
        state = states[:, 0]
        delta = deltas[:, 0]
        self.state_normalizer.update(state, 0.5)
        self.delta_normalizer.update(delta, 0.5)
        shape = (experience.scale_update_count(self.options.fit_share), self.context.batch_size)
        for indices in torch.randint(len(state), shape, generator=experience.generator, device=state.device):
            log_q = self.compute_log_q(state[indices], delta[indices], self.one_hot[steps.skill[indices]])
            loss = apply_gradient_step(self.optimizer, -log_q.mean())
        return {"loss": loss}

    def _get_state_deltas(self, view: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the s and the Δs of each step."""
        states = self.context.get_skill_state(view)
        return states[:, :-1, : self.state_input_size], states.diff(dim=1)
