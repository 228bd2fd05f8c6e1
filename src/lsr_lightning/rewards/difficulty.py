"""Dense adversarial rewards, from a value function that is fitted to the opponent's recent turns."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lsr_lightning.algorithms.optimization import apply_gradient_step, build_adam
from lsr_lightning.config.fields import config_field
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.networks.mlp import build_mlp
from lsr_lightning.rewards.adversary import AdversaryReward
from lsr_lightning.rewards.progress import compute_proximity
from lsr_lightning.rewards.term import Experience, RewardContext
from lsr_lightning.utils.distributed import all_reduce_any

_DISTANCE_OFFSET = 0.1  # keeps V negative, so that the loss can take its logarithm
_BATCH_SIZE = 256


class ValueAdversaryReward(AdversaryReward):
    """gain · (D' - D) - exp(-D'²/2), where the difficulty is D = 3 √-V, for the opponent's value V.

    V(s) is the discounted mean of -distance from s to the end of the opponent's turn. The network predicts V as a
    multiple of the current distance: with an additive error, unusual poses at the goal would be rewarded.
    """

    requires_goal = True

    @dataclass
    class Options(AdversaryReward.Options):
        gain: float = config_field("Weight of the increase in difficulty.", 20.0)
        width: int = config_field("Units in each of V's two hidden layers.", 64, minimum=1, maximum=4096)
        lr: float = config_field("Learning rate of V.", 1e-3, exclusive_minimum=0, maximum=1)
        turns: int = config_field("V is fitted to this many of the opponent's turns.", 128, minimum=1, maximum=4096)
        fit_share: float = config_field("Updates of V per update of the player.", 0.1, exclusive_minimum=0, maximum=16)

    def __init__(self, context: RewardContext, options: Options) -> None:
        super().__init__(context, options)
        feature_size = len(context.task.features(context.example_observation))
        self.correction = build_mlp(feature_size, [options.width] * 2, 1)
        # The initial V is the value of an opponent that does not move.
        for parameter in self.correction[-1].parameters():
            parameter.detach().zero_()
        self.optimizer = build_adam(self.correction, options.lr)

    def forward(self, steps: Steps) -> Tensor:
        difficulty = 3 * (-self.compute_value(steps.obs)).sqrt()
        return self.options.gain * difficulty.diff(dim=1) - compute_proximity(difficulty[:, 1:])

    def compute_value(self, obs: Tensor) -> Tensor:
        """Maps observations [..., D] to V [...]."""
        log_ratio = self.correction(self.context.task.features(obs)).squeeze(-1)
        return -self.compute_baseline(obs) * log_ratio.exp()

    def compute_baseline(self, obs: Tensor) -> Tensor:
        """Returns -V before the network's correction."""
        return self.context.objective.distance(obs) + _DISTANCE_OFFSET

    def compute_costs(self, turns: Steps) -> Tensor:
        """Returns the cost of each step [B, n]. After a failure, the last distance is repeated."""
        return self.context.objective.distance(turns.obs[:, 1:])

    @torch.no_grad()
    def compute_returns(self, turns: Steps) -> Tensor:
        """Returns the discounted mean of -cost from each step to the end of its turn, [B, n]."""
        costs = self.compute_costs(turns) + _DISTANCE_OFFSET
        time = torch.arange(costs.shape[1], device=costs.device)
        discounts = (self.context.gamma ** (time[:, None] - time).clamp(min=0)).tril()
        return -costs @ (discounts / discounts.sum(0))

    def fit(self, experience: Experience) -> dict[str, Tensor]:
        assert self.optimizer
        replay = experience.replays[self.options.opponent]
        turn_length = self.context.turn_lengths[self.options.opponent]
        turns = replay.get_recent_turns(self.options.turns, turn_length) if replay else None
        if all_reduce_any(turns is None or not len(turns.obs), replay.device):
            return {}
        assert turns is not None

        # Early steps get more weight: they are the states that this player chose. Most later ones are at the goal.
        turn_index, step_index = turns.valid.nonzero().T
        sample_count = _BATCH_SIZE * experience.scale_update_count(self.options.fit_share)
        weights = 1 / (step_index + 10.0)
        samples = torch.multinomial(weights, sample_count, replacement=True, generator=experience.generator)
        indices = turn_index[samples], step_index[samples]
        obs_batches = turns.obs[indices].split(_BATCH_SIZE)
        target_batches = self.compute_returns(turns)[indices].split(_BATCH_SIZE)
        for obs, target in zip(obs_batches, target_batches, strict=True):
            loss = apply_gradient_step(self.optimizer, (self.compute_value(obs) / target).log().square().mean())
        return {"loss": loss}


class RegretAdversaryReward(ValueAdversaryReward):
    """`difficulty` for a task without a goal. The step cost is (max recent reward - reward) / std, clipped to 10."""

    requires_goal = False

    def compute_baseline(self, obs: Tensor) -> Tensor:
        return torch.ones_like(obs[..., 0])

    def compute_costs(self, turns: Steps) -> Tensor:
        """After a failure, the remaining steps get the lowest observed reward."""
        observed = turns.reward[turns.valid]
        reward = torch.where(turns.valid, turns.reward, observed.min())
        return ((observed.max() - reward) / (observed.std(correction=0) + 1e-8)).clamp(max=10)
