"""The batch that an algorithm learns from."""

from typing import NamedTuple

from torch import Tensor


class TransitionBatch(NamedTuple):
    """B transitions of up to n steps each. The TD target is `reward + discount * V(next_state)`."""

    state: Tensor  # [B, state size]
    action: Tensor  # [B, action size] in [-1, 1], or [B] indices of discrete actions
    reward: Tensor  # [B], the discounted sum over the steps up to `next_state`
    discount: Tensor  # [B], γ to the power of the step count; 0 if `next_state` is terminal
    next_state: Tensor  # [B, state size]

    def split(self, batch_size: int) -> list["TransitionBatch"]:
        """Returns consecutive minibatches of `batch_size` transitions."""
        columns = (column.split(batch_size) for column in self)
        return [TransitionBatch(*minibatch) for minibatch in zip(*columns, strict=True)]
