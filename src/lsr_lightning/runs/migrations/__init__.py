"""The checkpoint format's version, and the conversions from earlier versions."""

from typing import Any

from lsr_lightning.errors import InputError
from lsr_lightning.runs.migrations.format_1 import migrate_format_1
from lsr_lightning.runs.migrations.format_2 import migrate_format_2
from lsr_lightning.runs.migrations.format_3 import migrate_format_3

FORMAT_VERSION = 4
_MIGRATIONS = {1: migrate_format_1, 2: migrate_format_2, 3: migrate_format_3}


def migrate_checkpoint(checkpoint: Any, source: str) -> None:
    """Converts `checkpoint` to `FORMAT_VERSION`, in place. Error messages call it `source`."""
    version = checkpoint.get("format") if isinstance(checkpoint, dict) else None
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{source} is not a checkpoint of lsr-lightning")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has checkpoint format {version}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade lsr-lightning"
        )
    for earlier_version in range(version, FORMAT_VERSION):
        _MIGRATIONS[earlier_version](checkpoint)
    checkpoint["format"] = FORMAT_VERSION
