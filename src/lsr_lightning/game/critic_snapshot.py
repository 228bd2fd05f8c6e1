"""A copy of a player's critic, which others can read while that player's thread updates the original."""

import copy

import torch
from torch import Tensor, nn

from lsr_lightning.algorithms.base import Algorithm
from lsr_lightning.game.policy import ObservationEncoder


class CriticSnapshot(nn.Module):
    """The actor and critic of `algorithm`, as of the last `sync_weights`. The player must have a single skill."""

    def __init__(self, encoder: ObservationEncoder, algorithm: Algorithm) -> None:
        super().__init__()
        self.encoder = encoder
        self.actor = copy.deepcopy(algorithm.actor).requires_grad_(False).eval()
        self.critic = copy.deepcopy(algorithm.critic).requires_grad_(False).eval()

    def sync_weights(self, algorithm: Algorithm) -> None:
        self.actor.load_state_dict(algorithm.actor.state_dict())
        self.critic.load_state_dict(algorithm.critic.state_dict())

    def compute_q(self, obs: Tensor, action: Tensor) -> Tensor:
        """Maps observations [B, D] and actions [B, A] to min_i Q_i(s, a) [B]."""
        return self.critic(self._encode(obs), action).amin(0)

    def forward(self, obs: Tensor) -> Tensor:
        """Maps observations [..., D] to V(s) = min_i Q_i(s, π(s)) [...]."""
        state = self._encode(obs.flatten(end_dim=-2))
        return self.critic(state, self.actor(state)).amin(0).reshape(obs.shape[:-1])

    def _encode(self, obs: Tensor) -> Tensor:
        return self.encoder(obs, obs.new_zeros(len(obs), dtype=torch.int64))
