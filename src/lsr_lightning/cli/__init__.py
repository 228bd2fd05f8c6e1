"""The `lsr` command. docs/cli.md describes it."""

import atexit
import gc
import sys
from collections.abc import Sequence

from lsr_lightning.cli.parser import parse_arguments
from lsr_lightning.errors import run_command


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `lsr` with `argv`, by default the arguments of the process, and returns the exit status."""
    if argv is None:  # the console script, which may change process-wide state
        _reduce_garbage_collection()
        argv = sys.argv[1:]
    return run_command(lambda: _dispatch_command(argv))


def _dispatch_command(argv: Sequence[str]) -> None:
    try:
        arguments = parse_arguments(argv)
    except SystemExit:  # after --help or --version; a usage error raises InputError
        return
    arguments.handler(arguments)


def _reduce_garbage_collection() -> None:
    """Full collections during the import of torch, and at exit, take seconds and free nothing."""
    threshold0, threshold1, _ = gc.get_threshold()
    gc.set_threshold(threshold0, threshold1, 200)
    atexit.register(gc.freeze)
