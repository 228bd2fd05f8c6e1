"""Path expansion and atomic file writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from lsr_lightning.errors import RunError


def expand_user_path(path: str | os.PathLike[str]) -> Path:
    """Expands `~`, which a shell may not do in `key=~/path`. Path.expanduser would raise on a name such as `~old`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Opens a temporary file, which replaces `path` if the block succeeds. Raises `RunError` if a write fails."""
    # In the same directory, because a rename is atomic only within one file system.
    temporary_path = path.with_name(f"{path.name}.partial")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except (OSError, RuntimeError) as error:
        raise RunError(f"cannot write {path}: {find_os_error(error) or error}") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def find_os_error(error: BaseException | None) -> OSError | None:
    """Returns the first `OSError` in the context chain of `error`. Torch and zipfile wrap it in other exceptions."""
    while error is not None and not isinstance(error, OSError):
        error = error.__context__
    return error


def write_text_atomic(path: Path, text: str) -> None:
    with open_atomic(path) as file:
        file.write(text.encode())
