"""Saves and loads checkpoint files. docs/runs.md describes their contents."""

import errno
import sys
import zipfile
from pathlib import Path
from typing import Any

import torch

from lsr_lightning.errors import InputError, RunError, is_out_of_memory
from lsr_lightning.runs.migrations import FORMAT_VERSION, migrate_checkpoint
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.utils.files import find_os_error, open_atomic


class CorruptCheckpointError(InputError):
    """The file is readable, but is not a ZIP archive with valid checksums."""


def save_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    with open_atomic(path) as file:
        torch.save(checkpoint | {"format": FORMAT_VERSION}, file)


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Returns the checkpoint, migrated to `FORMAT_VERSION`. Executes no pickled code."""
    if not _has_valid_checksums(path):
        raise CorruptCheckpointError(f"{path} is damaged, or is not a checkpoint")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        _raise_if_system_error(error, path)
        raise InputError(f"{path} is not a checkpoint, or cannot be loaded: {type(error).__name__}") from error
    migrate_checkpoint(checkpoint, str(path))
    return checkpoint


def load_latest_checkpoint(run: Run) -> tuple[Path, dict[str, Any]]:
    """Returns the path and the contents of the newest checkpoint that is not corrupt."""
    for path in run.list_checkpoints()[:-1]:
        try:
            return path, load_checkpoint(path)
        except CorruptCheckpointError:
            print(f"lsr: {path} is damaged; using the checkpoint before it", file=sys.stderr)
    oldest_path = run.list_checkpoints()[-1]
    return oldest_path, load_checkpoint(oldest_path)


def _has_valid_checksums(path: Path) -> bool:
    """`torch.load` does not verify the CRCs that `torch.save` writes."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except Exception as error:
        _raise_if_system_error(error, path)
        return False


def _raise_if_system_error(error: Exception, path: Path) -> None:
    """Raises if the file system or a memory shortage caused `error`, so that `path` is not treated as corrupt."""
    cause = find_os_error(error)
    if isinstance(cause, PermissionError | FileNotFoundError):
        raise InputError(f"cannot read {path}: {cause.strerror}") from None
    is_io_error = cause is not None and cause.errno != errno.EINVAL  # EINVAL is a seek to a corrupt offset
    if is_io_error or is_out_of_memory(error):
        raise RunError(f"cannot read {path}: {cause or str(error) or 'out of memory'}") from error
