"""Double DQN (van Hasselt et al., 2016)."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from lsr_lightning.algorithms.capture import capture_update
from lsr_lightning.algorithms.optimization import apply_gradient_step, build_adam
from lsr_lightning.data.transitions import TransitionBatch


class DoubleDQN(nn.Module):
    """Trains `q`, which maps states [B, S] to the values of all discrete actions [B, K]."""

    def __init__(self, q: nn.Module, lr: float, target_every: int) -> None:
        super().__init__()
        self.q = q
        self.q_target = copy.deepcopy(q).requires_grad_(False)
        self.optimizer = build_adam(q, lr)
        self.target_every = target_every
        self.setup(torch.device("cpu"))

    def setup(self, device: torch.device) -> None:
        """Call it whenever the optimizer's state is replaced, or moves to `device`."""
        self._run_q_update = capture_update(self._update_q, self.optimizer, device)

    @torch.no_grad()
    def compute_td_target(self, batch: TransitionBatch, value_upper_bound: Tensor | None = None) -> Tensor:
        """y = r + γ Q̄(s', argmax_z Q(s', z)): `q` selects the action, and `q_target` evaluates it.

        Clipping V(s') to `value_upper_bound` [B] stops overestimation from propagating through bootstrapping.
        """
        next_action = self.q(batch.next_state).argmax(-1, keepdim=True)
        next_value = self.q_target(batch.next_state).gather(-1, next_action).squeeze(-1)
        if value_upper_bound is not None:
            next_value = next_value.minimum(value_upper_bound)
        return batch.reward + batch.discount * next_value

    def update(
        self, batch: TransitionBatch, update_index: int, value_upper_bound: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Takes one gradient step on the Huber loss. `update_index` counts the earlier updates."""
        if value_upper_bound is None:
            value_upper_bound = torch.full_like(batch.reward, torch.inf)
        metrics = self._run_q_update(value_upper_bound, *batch)
        if (update_index + 1) % self.target_every == 0:
            self.q_target.load_state_dict(self.q.state_dict())
        return metrics

    def _update_q(self, value_upper_bound: Tensor, *columns: Tensor) -> dict[str, Tensor]:
        batch = TransitionBatch(*columns)
        q = self.q(batch.state).gather(-1, batch.action[:, None]).squeeze(-1)
        td_target = self.compute_td_target(batch, value_upper_bound)
        loss = apply_gradient_step(self.optimizer, smooth_l1_loss(q, td_target))
        return {"loss": loss, "q": q.detach().mean()}
