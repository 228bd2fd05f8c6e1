"""Replay of whole turns, which is sampled as n-step segments."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lsr_lightning.data.ring_buffer import RingBuffer


@dataclass
class Steps:
    """B segments of n steps, each within one turn. After the end of a turn, its last step is repeated as padding."""

    obs: Tensor  # [B, n + 1, D]: before the first step, then after each step
    view: Tensor  # [B, n + 1, D]: `obs` in the player's frame
    start: Tensor  # [B, 1, D]: the first observation of the turn
    skill: Tensor  # [B]
    action: Tensor  # [B, A]: of the first step, in [-1, 1]
    valid: Tensor  # [B, n]: false for padding
    reward: Tensor  # [B, n]: the task's reward
    forward_return: Tensor  # [B, n]: on a turn's last step, the opponent's return later in that round; else 0
    failed: Tensor  # [B, n]
    actions: Tensor | None = None  # [B, n + 1, A]: the previous action, then each step's. A turn's first is repeated
    step_info: Tensor | None = None  # [B, n, M], if the task has any; see `RewardContext.get_step_info`
    future_obs: Tensor | None = None  # [B, D], for hindsight: after the first step or a later one of its turn
    bootstrap_weight: Tensor | None = None  # [B], under hindsight: a further discount of the last state's value

    def concatenate_shuffled(self, other: "Steps", generator: torch.Generator) -> "Steps":
        """Returns the segments of `self` and `other`, in random order."""
        order = torch.randperm(len(self.obs) + len(other.obs), generator=generator, device=self.obs.device)
        keys = [key for key, column in vars(self).items() if column is not None]
        columns = {key: torch.cat([getattr(self, key), getattr(other, key)]) for key in keys}
        return Steps(**{key: column.index_select(0, order) for key, column in columns.items()})

    def compute_n_step_return(self, reward: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
        """Returns the discounted sum [B] of `reward` [B, n], and the discount [B] of the last state's value.

        A failure is terminal. The end of a turn is only a time limit, so the value is bootstrapped there.
        """
        step_discounts = gamma ** torch.arange(self.valid.shape[1], device=reward.device)
        n_step_return = (reward * self.valid) @ step_discounts
        discount = gamma ** self.valid.sum(1) * ~self.failed[:, -1]
        return n_step_return, discount if self.bootstrap_weight is None else discount * self.bootstrap_weight


class ReplayBuffer(RingBuffer):
    """The rows of a turn are consecutive and the oldest are evicted first, so a row's successors are always present."""

    def sample(self, count: int, n: int, generator: torch.Generator, with_future: bool = False) -> Steps:
        """Returns `count` segments of `n` steps from uniformly sampled rows. `with_future` sets their `future_obs`."""
        indices = self.sample_indices(count, generator)
        steps = self.get_segments(indices, n)
        if with_future:
            uniform = torch.rand(count, generator=generator, device=self.device)
            offsets = (uniform * (self._gather("remaining_steps", indices) + 1)).long()
            steps.future_obs = self._gather("next_obs", (indices + offsets) % self.capacity)
        return steps

    def get_recent_turns(self, count: int, n: int) -> Steps:
        """Returns the first `n` steps of up to `count` of the newest turns, oldest first."""
        indices = self._get_latest_indices(count * n)
        turn_starts = indices[self.data["turn_step"][indices] == 0]
        return self.get_segments(turn_starts[-count:], n)

    def get_recent_steps(self, count: int) -> Steps:
        """Returns up to `count` of the newest steps, as segments of one step."""
        return self.get_segments(self._get_latest_indices(count), 1)

    def get_segments(self, start_indices: Tensor, n: int) -> Steps:
        """Returns the segments of `n` steps that start at the rows `start_indices` [B]."""
        offsets = torch.arange(n, device=self.device)
        remaining_steps = self._gather("remaining_steps", start_indices)[:, None]
        indices = (start_indices[:, None] + torch.minimum(offsets, remaining_steps)) % self.capacity
        obs = torch.cat([self._gather("obs", start_indices)[:, None], self._gather("next_obs", indices)], 1)
        oldest_index = (self.write_count - len(self)) % self.capacity
        has_previous = (self._gather("turn_step", start_indices) > 0) & (start_indices != oldest_index)
        previous_indices = (start_indices - has_previous.long()) % self.capacity
        return Steps(
            obs=obs,
            view=obs,
            start=self._gather("start", start_indices)[:, None],
            skill=self._gather("skill", start_indices),
            action=self._gather("action", start_indices),
            valid=offsets <= remaining_steps,
            reward=self._gather("reward", indices),
            forward_return=self._gather("forward_return", indices),
            failed=self._gather("failed", indices),
            actions=self._gather("action", torch.cat([previous_indices[:, None], indices], 1)),
            step_info=self._gather("step_info", indices) if "step_info" in self.data else None,
        )

    def _get_latest_indices(self, count: int) -> Tensor:
        first = self.write_count - min(len(self), count)
        return torch.arange(first, self.write_count, device=self.device) % self.capacity

    def _gather(self, key: str, indices: Tensor) -> Tensor:
        # On a CPU, index_select is several times faster than advanced indexing.
        return self.data[key].index_select(0, indices.flatten()).unflatten(0, indices.shape)
