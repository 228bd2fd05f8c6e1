"""A player's reward: the weighted sum of its terms."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from lsr_lightning.config.schema import TermConfig
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.errors import RunError, wrap_user_errors
from lsr_lightning.rewards.registry import build_reward_term
from lsr_lightning.rewards.term import Experience, RewardContext
from lsr_lightning.utils.normalization import RunningMeanStd

_NORMALIZER_SAMPLE_COUNT = 1024
_NORMALIZER_DECAY = 0.99  # for each update of the player


class RewardManager(nn.Module):
    """Builds, trains, normalizes and weights the terms in `configs`."""

    def __init__(self, configs: Mapping[str, TermConfig], context: RewardContext) -> None:
        super().__init__()
        self.configs = configs
        self.context = context
        self.terms = {name: build_reward_term(name, config, context) for name, config in configs.items()}
        self.normalizers = {
            name: RunningMeanStd(1, min_std=1e-8) for name, config in configs.items() if config.normalize
        }
        # Registered by index, because a user's name may be an attribute of nn.Module, which ModuleDict rejects.
        self.term_modules = nn.ModuleList(self.terms.values())
        self.normalizer_modules = nn.ModuleList(self.normalizers.values())

    def get_optimizers(self) -> list[torch.optim.Optimizer]:
        return [term.optimizer for term in self.terms.values() if term.optimizer]

    @torch.no_grad()
    def forward(self, steps: Steps) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns the total reward of each step [B, n], and scalars to log. Sets `steps.view`."""
        steps.view = self.context.transform_to_frame(steps)
        weighted_rewards = []
        metrics = {}
        for name, config in self.configs.items():
            reward = self._compute_term(name, steps)
            if config.normalize:
                reward = reward * self.normalizers[name].inverse_std  # the mean is kept, as in RND
            reward = config.weight * reward
            weighted_rewards.append(reward)
            metrics[f"reward/{name}"] = (reward * steps.valid).sum() / steps.valid.sum()
        total_reward = torch.stack(weighted_rewards).sum(0)
        metrics["reward_max"] = total_reward.max()
        return total_reward, metrics

    def fit(self, experience: Experience) -> dict[str, Tensor]:
        """Trains each term and updates its normalizer. Returns scalars to log."""
        metrics: dict[str, Tensor] = {}
        for name, term in self.terms.items():
            with wrap_user_errors(f"{self._get_label(name)}: fit"):
                term_metrics = term.fit(experience) or {}
            metrics |= {f"{name}/{key}": value for key, value in term_metrics.items()}
            if name in self.normalizers:
                self._update_normalizer(name, experience)
        return metrics

    @torch.no_grad()
    def _update_normalizer(self, name: str, experience: Experience) -> None:
        steps = experience.replays[self.context.player].sample(_NORMALIZER_SAMPLE_COUNT, 1, experience.generator)
        steps.view = self.context.transform_to_frame(steps)
        self.normalizers[name].update(self._compute_term(name, steps), 1 - _NORMALIZER_DECAY**experience.updates)

    def _compute_term(self, name: str, steps: Steps) -> Tensor:
        label = self._get_label(name)
        with wrap_user_errors(label):
            reward = self.terms[name](steps)
        if not isinstance(reward, Tensor):
            raise RunError(f"{label} returned a {type(reward).__name__}; expected a tensor")
        expected_shape = tuple(steps.valid.shape)
        if reward.shape not in (expected_shape, (*expected_shape, 1)):
            raise RunError(f"{label} returned shape {tuple(reward.shape)}; expected [batch, steps], {expected_shape}")
        return reward.reshape(expected_shape).float()

    def _get_label(self, name: str) -> str:
        return f"rewards.{name}.term={self.configs[name].term}"
