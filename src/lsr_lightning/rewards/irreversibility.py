"""A learned test of whether a state can be left, which needs no definition of a fall."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lsr_lightning.algorithms.optimization import apply_gradient_step, build_adam
from lsr_lightning.config.fields import config_field
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.networks.mlp import build_mlp
from lsr_lightning.rewards.term import Experience, RewardContext, RewardTerm
from lsr_lightning.tasks.contract import Task
from lsr_lightning.utils.distributed import all_reduce_any, all_reduce_mean_, broadcast_

_INITIAL_RADIUS = 4.0  # in robust standard deviations
_STD_PER_MAD = 1.48  # of a normal distribution
_MIN_STD_RATIO = 0.1  # of the initial states' std to that of all states, for an object that rests at first
_INITIAL_STEP_COUNT = 256
_SAMPLE_COUNT = 4096
_BATCH_SIZE = 128  # from each player's replay
_SEGMENT_LENGTH = 8
_MAX_COST_REDUCTION = 0.8
_PROGRESS_GAIN = 15.0


class ReturnDistance(nn.Module):
    """T(s): how far from the initial states the robot stays after s, if it acts well. 0 ≤ T(s) ≤ d(s)."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        self.center = nn.Buffer(torch.zeros(task.observation_size))
        self.initial_std = nn.Buffer(torch.zeros(task.observation_size))
        self.inverse_std = nn.Buffer(torch.zeros(task.observation_size))
        self.is_calibrated = nn.Buffer(torch.tensor(False))
        self.logit = build_mlp(len(task.features(self.center)), [64, 64], 1)

    def forward(self, obs: Tensor) -> Tensor:
        """Maps observations [..., D] to T [...]."""
        return self.compute_distance(obs) * self.logit(self.task.features(obs)).squeeze(-1).sigmoid()

    def compute_distance(self, obs: Tensor) -> Tensor:
        """d(s) = ln max(1, z / 4), where z is the largest z-score of s among the initial states."""
        z = ((obs - self.center) * self.inverse_std).abs().amax(-1)
        return (z / _INITIAL_RADIUS).clamp(min=1).log()

    def calibrate(self, initial_obs: Tensor, visited_obs: Tensor) -> None:
        """Sets the z-scores from observations [N, D]. Only the first call reads `initial_obs`. A collective call."""
        if not self.is_calibrated:
            self.center.copy_(broadcast_(initial_obs.median(0).values))
            self.initial_std.copy_(broadcast_(_STD_PER_MAD * (initial_obs - self.center).abs().median(0).values))
            self.is_calibrated.fill_(True)
        visited_std = all_reduce_mean_((visited_obs - self.center).square().mean(0)).sqrt()
        std = torch.maximum(self.initial_std, _MIN_STD_RATIO * visited_std)
        self.inverse_std.copy_(std.reciprocal().masked_fill(std == 0, 0))


class IrreversibilityPenalty(RewardTerm):
    """gain · (T - T') - T' · (1 - 0.8 tanh(15 max(0, d - d'))), where d is the distance from the initial states.

    T is the part of d that, in the data so far, later actions do not undo.
    """

    @dataclass
    class Options:
        gain: float = config_field("Weight of the decrease in T.", 3.0)
        gamma: float = config_field("Discount of T.", 0.98, exclusive_minimum=0, maximum=1)
        expectile: float = config_field(
            "T is this expectile of its targets; below 0.5 it assumes good actions.", 0.2, minimum=0.01, maximum=0.5
        )
        lr: float = config_field("Learning rate of T.", 2e-3, exclusive_minimum=0, maximum=1)
        fit_share: float = config_field("Updates of T per update of the player.", 0.2, exclusive_minimum=0, maximum=16)

    def __init__(self, context: RewardContext, options: Options) -> None:
        super().__init__(context, options)
        self.T = ReturnDistance(context.task)
        self.optimizer = build_adam(self.T, options.lr)

    def forward(self, steps: Steps) -> Tensor:
        distance = self.T(steps.obs)
        # An increase in d does not cancel a decrease, so a robot on its back is paid for rocking.
        progress = (-self.T.compute_distance(steps.obs).diff(dim=1)).relu()
        cost = distance[:, 1:] * (1 - _MAX_COST_REDUCTION * (_PROGRESS_GAIN * progress).tanh())
        return -self.options.gain * distance.diff(dim=1) - cost

    @torch.no_grad()
    def compute_target(self, steps: Steps) -> Tensor:
        """y = (1 - γⁿ) d(s_0) + γⁿ min(d(s_0), ..., d(s_n), T(s_n)), the reachability backup (Fisac et al., 2019)."""
        distance = self.T.compute_distance(steps.obs)
        discount = self.options.gamma ** steps.valid.sum(1)
        return torch.lerp(distance[:, 0], torch.minimum(distance.amin(1), self.T(steps.obs[:, -1])), discount)

    def fit(self, experience: Experience) -> dict[str, Tensor]:
        assert self.optimizer
        generator = experience.generator
        replays = [replay for replay in experience.replays.values() if not all_reduce_any(not replay, replay.device)]
        own_replay = experience.replays[self.context.player]
        own_obs = own_replay.data["obs"]
        self.T.calibrate(own_obs[:_INITIAL_STEP_COUNT], own_obs[own_replay.sample_indices(_SAMPLE_COUNT, generator)])

        update_count = experience.scale_update_count(self.options.fit_share)
        for _ in range(update_count):
            batches = [replay.sample(_BATCH_SIZE, _SEGMENT_LENGTH, generator) for replay in replays]
            target = torch.cat([self.compute_target(steps) for steps in batches])
            error = target - self.T(torch.cat([steps.obs[:, 0] for steps in batches]))
            weight = torch.where(error > 0, self.options.expectile, 1 - self.options.expectile)
            loss = apply_gradient_step(self.optimizer, (weight * error.square()).mean())
        return {"loss": loss, "distance": target.mean()}
