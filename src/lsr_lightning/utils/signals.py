"""Handles SIGINT, SIGTERM, SIGHUP and SLURM's SIGUSR1 as a request to save a checkpoint and stop."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1") if hasattr(signal, name)]
# A launcher forwards a signal that its children have already received through the process group.
_DEBOUNCE_SECONDS = 0.25


def _set_handlers(handlers: dict[Any, Any]) -> None:
    if threading.current_thread() is threading.main_thread():
        for number, handler in handlers.items():
            signal.signal(number, handler)


class _Cancelled(BaseException):
    """Ends an `interruptible` block. `except Exception` does not catch it."""


class SignalHandler:
    """The first signal sets `received`, which the run polls between env steps. A second one raises `SystemExit`."""

    def __init__(self, is_distributed: bool = False) -> None:
        self.is_distributed = is_distributed
        self.received = 0  # the signal number
        self._received_at: float | None = None
        self._is_interruptible = False

    def install(self) -> None:
        for number in STOP_SIGNALS:
            is_ignored_by_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
            if not is_ignored_by_nohup:
                _set_handlers({number: self._handle_signal})

    @contextmanager
    def preserve_handlers(self) -> Iterator[None]:
        """Restores the current handlers on exit.

        Before `install` there is no state to save, so a signal terminates the process. In a distributed run SIGINT
        gets its default action too, because no Python handler runs while a rank waits for the others.
        """
        previous_handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        if self.is_distributed:
            _set_handlers({signal.SIGINT: signal.SIG_DFL})
        try:
            yield
        finally:
            _set_handlers(previous_handlers)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Exits the block immediately on a signal. Use it for long computations whose result can be discarded."""
        try:
            self._is_interruptible = True
            yield
            self._is_interruptible = False
        except _Cancelled:
            pass
        finally:
            self._is_interruptible = False

    def _handle_signal(self, number: int, _: Any) -> None:
        name = signal.Signals(number).name
        if self._received_at is None:
            self.received = number
            self._received_at = time.monotonic()
            _print_message(f"{name} received: saving and stopping. A second signal aborts.")
            if self._is_interruptible:
                self._is_interruptible = False
                raise _Cancelled
        elif time.monotonic() - self._received_at > _DEBOUNCE_SECONDS:
            _set_handlers({number: signal.SIG_DFL})
            _print_message(f"{name} received again: aborting. The latest checkpoint remains valid.")
            raise SystemExit(128 + number)


def _print_message(message: str) -> None:
    # The handler may have interrupted a write to the same stream, or the terminal may be closed.
    with suppress(RuntimeError, OSError):
        print(f"\nlsr: {message}", file=sys.stderr, flush=True)
