"""The expected errors, which the CLI reports in one line, and their exit statuses."""

import difflib
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path


class InputError(ValueError):
    """An argument, setting or input file is invalid. Nothing was modified. Exit status 2."""


class RunError(RuntimeError):
    """A run failed. Its latest checkpoint remains valid. Exit status 1."""


class RunInterrupted(SystemExit):
    """A signal stopped the run, after a checkpoint was saved. Exit status 128 + the signal number."""


def make_unknown_name_error(kind: str, name: str, known_names: Iterable[str]) -> InputError:
    """Returns the error "unknown <kind> <name>", with the closest match in `known_names`, or else all of them."""
    choices = sorted(known_names)
    matches = difflib.get_close_matches(name.lower(), choices, n=1)
    if matches:
        return InputError(f"unknown {kind} {name!r}; did you mean {matches[0]!r}?")
    return InputError(f"unknown {kind} {name!r}; choose from: {', '.join(choices) or 'none'}")


def format_exception(error: Exception) -> str:
    """Returns the type and message of `error`, with the file and line of the innermost frame in user code."""
    # "<" matches pseudo-files such as "<frozen importlib._bootstrap>".
    library_prefixes = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), str(Path(__file__).parent), "<")
    message = f"{type(error).__name__}: {error}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(library_prefixes):
            return f"{message} ({frame.filename}:{frame.lineno})"
    return message


@contextmanager
def wrap_user_errors(label: str) -> Iterator[None]:
    """Converts an exception from user code to a `RunError` whose message starts with `label`."""
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        raise RunError(f"{label} raised {format_exception(error)}") from error


@contextmanager
def prefix_errors(source: str | Path | None) -> Iterator[None]:
    """Prefixes the message of an `InputError` that is raised inside with `source`, unless that is None."""
    try:
        yield
    except InputError as error:
        if source is None:
            raise
        raise InputError(f"{source}: {error}") from None


def is_out_of_memory(error: BaseException) -> bool:
    """Torch reports a failed allocation as a RuntimeError, and MuJoCo as its own exception type."""
    return isinstance(error, MemoryError) or bool(re.search("allocate memory|out of memory", str(error), re.IGNORECASE))


def require_extra(extra: str, *modules: str) -> None:
    """Raises `InputError` unless all `modules`, which the package's optional `extra` provides, are installed."""
    for module in modules:
        if not find_spec(module):
            raise InputError(f"{module} is required; install the {extra} extra: in a clone, pip install '.[{extra}]'")


def run_command(command: Callable[[], object]) -> int:
    """Calls `command`, reports an expected error in one line on stderr, and returns the exit status."""
    try:
        command()
    except (InputError, RunError, OSError) as error:
        print(f"lsr: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130  # 128 + SIGINT
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        first_line = str(error).partition("\n")[0]
        print(f"lsr: out of memory: {first_line or 'an allocation failed'}", file=sys.stderr)
        return 1
    return 0
