"""Runs the players' updates in threads, beside each other and beside collection."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeVar

import torch
from torch import Tensor

from lsr_lightning.utils.distributed import is_distributed
from lsr_lightning.utils.signals import SignalHandler

Item = TypeVar("Item")


class UpdatesCancelled(BaseException):
    """Raised in an update's thread. Like KeyboardInterrupt, it passes through a user's `except Exception`."""


class UpdateExecutor:
    """A thread pool whose jobs are cancelled, at their next step of one of `optimizers`, by a stop signal."""

    def __init__(
        self, core_count: int, device: torch.device, optimizers: Iterable[torch.optim.Optimizer], signals: SignalHandler
    ) -> None:
        self.core_count = core_count
        self.signals = signals
        # Ranks must average their gradients in one order, and capturing a CUDA graph bars other threads from the GPU.
        self.thread_count = 1 if is_distributed() or device.type == "cuda" else core_count
        self._pool = ThreadPoolExecutor(self.thread_count, initializer=_initialize_thread, initargs=(device,))
        self._prefetch_pool = ThreadPoolExecutor(self.thread_count, initializer=_initialize_thread, initargs=(device,))
        self._futures: list[Future[dict[str, Tensor]]] = []
        self._is_closed = False
        self._owner_thread = threading.current_thread()
        self._hooks = [optimizer.register_step_pre_hook(self._check_before_step) for optimizer in optimizers]

    def submit(self, update: Callable[[], dict[str, Tensor]]) -> None:
        """Queues `update`, which returns scalars to log."""
        self._futures.append(self._pool.submit(update))

    def prefetch(self, items: Iterator[Item]) -> Generator[Item, None, None]:
        """Yields `items`, none of which is None. Given a second core, another thread computes the next meanwhile."""
        if self.thread_count == 1:
            yield from items
            return
        future = self._prefetch_pool.submit(next, items, None)
        try:
            while (item := future.result()) is not None:
                future = self._prefetch_pool.submit(next, items, None)
                yield item
        finally:
            wait([future])

    def wait_for_idle_core(self) -> None:
        """Blocks while the updates occupy every core."""
        while min(len(running := self._list_running()), self.thread_count) >= self.core_count:
            wait(running, return_when=FIRST_COMPLETED)

    def join(self) -> bool:
        """Blocks until all updates have ended. Returns false if any was cancelled, and re-raises other errors."""
        errors = [error for future in self._futures if (error := future.exception())]
        for error in errors:
            if not isinstance(error, UpdatesCancelled):
                raise error
        return not errors

    def pop_metrics(self) -> dict[str, Tensor]:
        """Returns the merged results of the updates, which must have succeeded, and forgets them."""
        metrics = {key: value for future in self._futures for key, value in future.result().items()}
        self.clear()
        return metrics

    def clear(self) -> None:
        self._futures = []

    def raise_if_cancelled(self) -> None:
        # A rank that stopped alone would leave the others waiting for its gradients.
        if (self.signals.received or self._is_closed) and not is_distributed():
            raise UpdatesCancelled

    def close(self) -> None:
        self._is_closed = True
        self._pool.shutdown(wait=not is_distributed(), cancel_futures=True)
        self._prefetch_pool.shutdown(wait=False)
        for hook in self._hooks:
            hook.remove()

    def _check_before_step(self, *_: object) -> None:
        # The owner's only step is the empty one that advances Lightning's `global_step`.
        if threading.current_thread() is not self._owner_thread:
            self.raise_if_cancelled()

    def _list_running(self) -> list[Future[dict[str, Tensor]]]:
        return [future for future in self._futures if not future.done()]


def _initialize_thread(device: torch.device) -> None:
    # Adam's moments for a dead unit decay into subnormal numbers, which halve its speed. The flag is per thread.
    torch.set_flush_denormal(True)
    if device.type == "cuda":
        torch.cuda.set_device(device)
