"""One run of a study. Running a job is idempotent, also if two processes do so concurrently."""

import json
import os
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from lsr_lightning import api
from lsr_lightning.errors import run_command
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.studies.layout import JOB_LOG_FILE, JOB_METADATA_FILE, JOB_SETTINGS_FILE
from lsr_lightning.studies.results import JobId
from lsr_lightning.utils.files import write_text_atomic


@dataclass(eq=False)
class Job:
    group: str
    label: str
    seed: int
    config_hash: str  # independent of the seed
    command: str  # `train` or `transfer`
    settings: dict[str, Any]
    steps: int
    tracking: bool
    run_directory: Path
    working_directory: Path  # the paths in `settings` are relative to it
    upstream_job: "Job | None"  # the training job whose skills this transfer uses

    def __str__(self) -> str:
        return f"{self.group}: {self.label}, seed {self.seed}"

    @property
    def job_id(self) -> JobId:
        return JobId(self.group, self.label, self.seed)

    @property
    def log_path(self) -> Path:
        return self.run_directory / JOB_LOG_FILE

    def read_state(self) -> str:
        """Returns `new`, `interrupted`, `finished`, or `changed` if the run directory has another config hash."""
        if self._is_stale(self.run_directory):
            return "changed"
        if read_job_metadata(self.run_directory).get("finished"):
            return "finished"
        if Run(self.run_directory).list_checkpoints():
            return "interrupted"
        return "new"

    def archive_stale_runs(self, archive_directory: Path) -> None:
        """Moves this label's runs that have another config hash to `archive_directory`, for all seeds."""
        for run_directory in list(self.run_directory.parent.glob("seed-*")):
            if self._is_stale(run_directory):
                archive_directory.mkdir(exist_ok=True)
                name = "-".join(run_directory.parts[-3:])  # group, label and seed
                with Run(run_directory).acquire_lock():
                    run_directory.rename(archive_directory / f"{name}-{time.time_ns()}")

    def write_inputs(self) -> None:
        """Writes the metadata and the settings that `run_job` reads."""
        self.run_directory.mkdir(parents=True, exist_ok=True)
        metadata = {
            "group": self.group,
            "label": self.label,
            "seed": self.seed,
            "key": self.config_hash,
            "command": self.command,
        }
        write_text_atomic(self.run_directory / JOB_METADATA_FILE, json.dumps(metadata))
        settings_json = json.dumps(self.settings, ensure_ascii=False, default=os.fspath)
        write_text_atomic(self.run_directory / JOB_SETTINGS_FILE, settings_json)

    def _is_stale(self, run_directory: Path) -> bool:
        return read_job_metadata(run_directory).get("key", self.config_hash) != self.config_hash


def read_job_metadata(run_directory: Path) -> dict[str, Any]:
    """Returns an empty dict if `run_directory` belongs to no job."""
    try:
        return json.loads((run_directory / JOB_METADATA_FILE).read_bytes())
    except FileNotFoundError:
        return {}


def run_job(run_directory: Path, working_directory: Path, *overrides: str) -> int:
    """Starts or resumes a job in this process, with the `key=value` settings `overrides`. Returns the exit status."""
    os.chdir(working_directory)
    # A job's process may outlive a study that was killed. The lock then blocks until that process has ended.
    with FileLock(run_directory / "job.lock"), (run_directory / JOB_LOG_FILE).open("a", buffering=1) as log_file:
        metadata = read_job_metadata(run_directory)
        if metadata.get("finished"):
            return 0
        if Run(run_directory).list_checkpoints():
            command = partial(api.resume, run_directory, *overrides)
        else:
            start_run = api.train if metadata["command"] == "train" else api.transfer
            command = partial(start_run, *overrides, f"out={run_directory}", config=run_directory / JOB_SETTINGS_FILE)
        with redirect_stdout(log_file), redirect_stderr(log_file):
            exit_status = run_command(command)
        if not exit_status:
            write_text_atomic(run_directory / JOB_METADATA_FILE, json.dumps(metadata | {"finished": True}))
        return exit_status


if __name__ == "__main__":
    sys.exit(run_job(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:]))
