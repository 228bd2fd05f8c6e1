"""Prevents a closed terminal or pipe from failing a run."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any


class _BestEffortStream:
    """Wraps a text stream, and redirects it to the null device after an `OSError`."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self._call_method("write", text)
        return len(text)

    def flush(self) -> None:
        self._call_method("flush")

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def _call_method(self, method: str, *arguments: str) -> None:
        try:
            getattr(self.stream, method)(*arguments)
        except OSError:
            # Python flushes the stream again at exit, and would then exit with status 120.
            with suppress(OSError), open(os.devnull, "wb") as null_file:  # noqa: PTH123
                os.dup2(null_file.fileno(), self.stream.fileno())


@contextmanager
def ignore_output_errors() -> Iterator[None]:
    """Suppresses errors from writes to stdout and stderr, either of which may also be None."""
    with (
        open(os.devnull, "w") as null_file,  # noqa: PTH123
        redirect_stdout(_BestEffortStream(sys.stdout or null_file)),
        redirect_stderr(_BestEffortStream(sys.stderr or null_file)),
    ):
        yield
