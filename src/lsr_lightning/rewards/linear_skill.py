"""The skill reward of `preset=fast`."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lsr_lightning.config.fields import config_field
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.networks.skill_encoding import make_circle_embeddings
from lsr_lightning.rewards.term import Experience, RewardContext, RewardTerm
from lsr_lightning.tasks.mujoco.locomotion import rotate_inverse
from lsr_lightning.utils.distributed import all_reduce_mean_, all_reduce_sum_


class LinearSkillReward(RewardTerm):
    """u_z W (s' - s): the logit of a linear discriminator. It does not saturate, so moving further always pays.

    The u_z, the rows of U, are evenly spaced unit vectors in a latent plane. W projects states onto that plane, along
    the directions in which the skills already diverge most. It is initialized to zero, and favors no coordinate.
    """

    requires_skills = True

    @dataclass
    class Options:
        gain: float = config_field("Weight of the displacement along u_z.", 20.0)
        straight: float = config_field("Cost of displacement across u_z, relative to `gain`.", 0.3, minimum=0)
        turns: int = config_field("W is fitted to this many recent turns of each skill.", 6, minimum=1, maximum=100)
        persistence: float = config_field(
            "Each coordinate's drift is multiplied by its RMS drift to this power.", 0.0, minimum=0, maximum=4
        )
        momentum: float = config_field("Weight of the previous W in each fit.", 0.0, minimum=0, maximum=1)
        fixed: bool = config_field("Under `xy_prior`, W is the identity, so skill z heads along u_z.", False)

    def __init__(self, context: RewardContext, options: Options) -> None:
        super().__init__(context, options)
        state_size = len(context.get_skill_state(context.example_observation))
        self.U = nn.Buffer(make_circle_embeddings(context.num_skills), persistent=False)
        self.is_fixed = options.fixed and context.xy_prior
        self.W = nn.Buffer(torch.eye(2) if self.is_fixed else torch.zeros(2, state_size))

    def forward(self, steps: Steps) -> Tensor:
        latent = self.context.get_skill_state(steps.view) @ self.W.T
        if self.is_fixed:
            task = self.context.task
            start = task.position(task.transform_to_frame(steps.start, steps.start, self.context.frame))
            latent = (latent - start) / getattr(task, "unit", 1.0)
        u = self.U[steps.skill, None]
        along, across = rotate_inverse(*latent.unbind(-1), *u.unbind(-1))
        potential = along - self.options.straight * across.abs()
        return self.options.gain * potential.diff(dim=1)

    def fit(self, experience: Experience) -> dict[str, Tensor]:
        if self.is_fixed:
            return {}
        context = self.context
        turn_count = self.options.turns * context.num_skills
        turns = experience.replays[context.player].get_recent_turns(turn_count, context.turn_lengths[context.player])
        drift = self._compute_drift(turns)

        # Row z of M is the mean drift of skill z, minus the mean drift of all skills.
        skill_mask = nn.functional.one_hot(turns.skill, context.num_skills).T.float()
        drift_sum = all_reduce_sum_(skill_mask @ drift)
        count = all_reduce_sum_(skill_mask.sum(1, keepdim=True))
        M = (drift_sum - count * drift_sum.sum(0) / count.sum().clamp(min=1)) / count.clamp(min=1)

        # The polar factor of UᵀM is the W with orthonormal rows that maximizes Σ_z u_z W m_z.
        W, singular_values = _decompose_polar(self.U.T @ M)
        if self.options.momentum:
            W, _ = _decompose_polar(W.lerp(self.W, self.options.momentum))
        self.W.copy_(W)
        return {"spread": singular_values.sum() / context.num_skills}

    def _compute_drift(self, turns: Steps) -> Tensor:
        """Returns the mean state of each turn's second half minus that of its first, in RMS steps, [turns, size].

        On this scale, a pose that stops changing and a velocity that oscillates are both small.
        """
        states = self.context.get_skill_state(self.context.transform_to_frame(turns))
        first_half, second_half = states.tensor_split([turns.valid.shape[1] // 2 + 1], dim=1)
        step_mean_square = states.diff(dim=1).square().sum((0, 1)) / turns.valid.sum().clamp(min=1)
        step_rms = all_reduce_mean_(step_mean_square).sqrt()
        drift = (second_half.mean(1) - first_half.mean(1)) / (step_rms + 1e-6)
        drift_rms = all_reduce_mean_(drift.square().sum(0) / max(1, len(drift))).sqrt()
        return drift * (drift_rms / (drift_rms.max() + 1e-6)) ** self.options.persistence


def _decompose_polar(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the nearest matrix with orthonormal rows, without the null directions, and the singular values."""
    left, singular_values, right = torch.linalg.svd(matrix, full_matrices=False)
    return left * (singular_values > 1e-5) @ right, singular_values
