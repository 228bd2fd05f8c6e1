"""The names of the files and directories in a study's output directory."""

import hashlib
import re

RESULTS_FILE = "results.csv"
RUNS_DIRECTORY = "runs"  # holds GROUP/LABEL/seed-N/
ARCHIVE_DIRECTORY = "replaced"  # holds the runs and results whose config has changed

# In the run directory of each job.
JOB_METADATA_FILE = "job.json"
JOB_SETTINGS_FILE = "settings.json"
JOB_LOG_FILE = "log.txt"


def slugify(text: str) -> str:
    """Returns a file name for `text`. Distinct texts get distinct names, also on a case-insensitive file system."""
    joined = text.replace(", ", "+")
    slug = re.sub(r"[^a-z0-9_=+.-]+|^\.+", "-", joined.lower())[:80]
    is_reversible = slug == joined and "+" not in text
    if is_reversible:
        return slug
    return f"{slug}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
