"""A FIFO buffer of rows, whose checkpoint is only as large as its contents."""

import logging
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import LazyTensorStorage, ReplayBuffer

from lsr_lightning.errors import InputError

MAX_BYTES = 32 << 30

# TorchRL reports each buffer's allocation, in the middle of our commands' output and of a user's progress bar.
logging.getLogger("torchrl").addFilter(lambda record: "Initialized LazyTensorStorage" not in record.getMessage())


def check_memory_limit(key: str, item_count: int, item_bytes: int) -> None:
    """Raises `InputError`, naming the setting `key`, if the items would take more than `MAX_BYTES`."""
    total_bytes = item_count * item_bytes
    if total_bytes > MAX_BYTES:
        raise InputError(f"{key} asks for {total_bytes / 2**30:,.0f} GiB; the limit is {MAX_BYTES >> 30} GiB")


class RingBuffer:
    """TorchRL's storage and writer. `data` is a view of the filled rows."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.capacity = capacity
        self.device = device
        self.data: TensorDictBase = TensorDict({}, [0])
        self._buffer = ReplayBuffer(storage=LazyTensorStorage(capacity, device=device))

    def __len__(self) -> int:
        return len(self.data)

    @property
    def write_count(self) -> int:
        return self._buffer.write_count

    def extend(self, rows: TensorDictBase) -> None:
        """Appends `rows` [N], overwriting the oldest rows once the buffer is full."""
        if len(rows):
            self._buffer.extend(rows[-self.capacity :].to(self.device))
            self.data = self._buffer[:]

    def sample_indices(self, count: int, generator: torch.Generator) -> torch.Tensor:
        """Returns `count` uniform indices into `data`, with replacement."""
        return torch.randint(len(self), (count,), generator=generator, device=self.device)

    def state_dict(self) -> dict[str, Any]:
        # torch.save would write the whole storage behind a view.
        rows = self.data if len(self) == self.capacity else self.data.clone()
        return {"rows": dict(rows.cpu()), "writer": self._buffer.writer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["rows"]:
            self.extend(TensorDict(state["rows"]).auto_batch_size_(1))
        self._buffer.writer.load_state_dict(state["writer"])
