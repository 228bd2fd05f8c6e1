"""Wrappers that turn any `nn.Module` into a stochastic actor or an ensemble of critics."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

LOG_STD_MIN = -20.0
LOG_STD_MAX = 2.0


class InputMask(nn.Module):
    """Zeroes the inputs [..., S] at which `mask` [S] is false."""

    def __init__(self, mask: Tensor) -> None:
        super().__init__()
        self.mask = nn.Buffer(mask.float(), persistent=False)

    def forward(self, state: Tensor) -> Tensor:
        return state * self.mask


class TanhGaussianActor(nn.Module):
    """a = tanh(μ(s) + σ(s) ε). `network` maps states [B, S] to μ and log σ, concatenated as [B, 2A]."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, state: Tensor, noise: Tensor | None = None) -> Tensor:
        """Returns the action [B, A] for standard normal `noise` [B, A], or the deterministic action."""
        mean, log_std = self.network(state).chunk(2, -1)
        if noise is None:
            return mean.tanh()
        return torch.addcmul(mean, log_std.clamp(LOG_STD_MIN, LOG_STD_MAX).exp(), noise).tanh()

    def sample(self, state: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the reparameterized action [B, A], and log π(a|s) [B]."""
        mean, log_std = self.network(state).chunk(2, -1)
        log_std = log_std.clamp(LOG_STD_MIN, LOG_STD_MAX)
        pre_tanh = torch.addcmul(mean, log_std.exp(), noise)
        gaussian_log_prob = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std
        # log(1 - tanh² u), in a form that stays finite where tanh saturates.
        log_jacobian = 2 * (math.log(2) + pre_tanh - softplus(2 * pre_tanh))
        return pre_tanh.tanh(), (gaussian_log_prob - log_jacobian).sum(-1)


class EnsembleCritic(nn.Module):
    """Q_i(s, a). Each of the N `networks` maps the concatenated state and action [B, S + A] to [B, 1]."""

    def __init__(self, networks: Iterable[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """Returns the values [N, B]."""
        state_action = torch.cat([state, action], -1)
        return torch.stack([network(state_action) for network in self.networks]).squeeze(-1)
