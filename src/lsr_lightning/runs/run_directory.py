"""The directory of a run: its layout, its creation and its lock."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout

from lsr_lightning.config.compose import config_to_dict
from lsr_lightning.config.schema import RunConfig
from lsr_lightning.errors import InputError
from lsr_lightning.utils.files import expand_user_path, write_text_atomic

_OUTPUT_NAMES = ("config.yaml", "result.json", "metrics.jsonl", "figures")
_FIGURE_NAMES = ("curves", "paths", "skills", "starts", "resets")
_STEP_DIGITS = 13  # zero-padded, so that checkpoint names sort by step
_CONFIG_HEADER = (
    "# Every setting of this run. Here task, method and preset only say where the other values came from.\n"
)


@dataclass
class Run:
    """A run directory. It is an `os.PathLike`."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @classmethod
    def from_config(cls, config: RunConfig) -> Self:
        """Selects the directory of a new run, without creating it."""
        path = expand_user_path(config.out) if config.out else _find_unused_directory(config.task_name)
        run = cls(path)
        if is_global_zero():  # other ranks start after rank 0 has written to the directory
            run._require_unused()
        return run

    @classmethod
    def from_directory(cls, path: str | os.PathLike[str]) -> Self:
        """Returns an existing run. Raises `InputError` if it has no checkpoint."""
        run = cls(expand_user_path(path))
        if not run.list_checkpoints():
            reason = "holds no checkpoint" if run.path.exists() else "does not exist"
            raise InputError(f"{run.path} {reason}")
        return run

    @contextmanager
    def create_directory(self, config: RunConfig) -> Iterator[None]:
        """Creates and locks the directory of a new run. Without `config.out`, this may change `path`."""
        try:
            if config.out:
                self.path.mkdir(parents=True, exist_ok=True)
            else:
                self._create_default_directory(config.task_name)
        except OSError as error:
            raise InputError(f"cannot create {self.path}: {error.strerror}") from None
        with self.acquire_lock():
            self._require_unused()
            yield

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Raises `InputError` if another process has the lock. The OS releases it even if its process is killed."""
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"another process is running in {self.path}") from None
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from None
        with lock:
            yield

    @property
    def result(self) -> dict[str, Any]:
        """The last evaluation's metrics, with `steps`, `seconds` and `interventions`."""
        return json.loads((self.path / "result.json").read_bytes())

    def write_result(self, result: dict[str, Any]) -> None:
        write_text_atomic(self.path / "result.json", json.dumps(result, indent=2) + "\n")

    def write_config(self, config: RunConfig) -> None:
        text = yaml.safe_dump(config_to_dict(config), sort_keys=False)
        write_text_atomic(self.path / "config.yaml", _CONFIG_HEADER + text)

    def list_checkpoints(self) -> list[Path]:
        """Returns the paths of the checkpoints, newest first."""
        return sorted(self.path.glob(f"checkpoints/step-{'[0-9]' * _STEP_DIGITS}.ckpt"), reverse=True)

    def list_artifacts(self) -> list[Path]:
        """Returns the files of a finished run that are uploaded to MLflow."""
        figure_paths = [self.path / "figures" / f"{name}.png" for name in _FIGURE_NAMES]
        existing_paths = [path for path in figure_paths if path.exists()]
        return [*existing_paths, self.path / "config.yaml", self.path / "result.json"]

    def get_checkpoint_path(self, steps: int) -> Path:
        return self.path / "checkpoints" / f"step-{steps:0{_STEP_DIGITS}}.ckpt"

    def read_metrics(self) -> list[dict[str, float]]:
        """Returns the records of metrics.jsonl. Skips invalid lines, which a crash can leave."""
        path = self.path / "metrics.jsonl"
        if not path.exists():
            return []
        records = []
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):
                records.append(json.loads(line))
        return records

    def append_metrics(self, record: dict[str, float]) -> None:
        with (self.path / "metrics.jsonl").open("a") as file:
            file.write(json.dumps(record) + "\n")

    def truncate_to_step(self, steps: int) -> None:
        """Deletes the records after `steps` and all partial checkpoints. Renames later checkpoints to `.damaged`."""
        lines = [json.dumps(record) + "\n" for record in self.read_metrics() if record["steps"] <= steps]
        write_text_atomic(self.path / "metrics.jsonl", "".join(lines))
        for path in self.path.glob("checkpoints/*.partial"):
            path.unlink()
        for path in self.list_checkpoints():
            if path > self.get_checkpoint_path(steps):
                path.replace(path.with_suffix(".damaged"))

    def _create_default_directory(self, task_name: str) -> None:
        while True:
            try:
                self.path.mkdir(parents=True)
                return
            except FileExistsError:  # a concurrent run created it first
                self.path = _find_unused_directory(task_name)

    def _require_unused(self) -> None:
        if self.path.is_file():
            raise InputError(f"out={self.path} is a file")
        if self.list_checkpoints():
            raise InputError(f"out={self.path} already holds a run; choose another, or `lsr resume {self.path}`")
        for name in _OUTPUT_NAMES:
            if (self.path / name).exists():
                raise InputError(f"out={self.path} already holds {name}, which a run would overwrite")


def is_global_zero() -> bool:
    """Returns whether this process is rank 0, from the launcher's environment variables and without importing torch."""
    keys = ("RANK",) if "RANK" in os.environ else ("LOCAL_RANK", "NODE_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")
    return all(int(os.environ.get(key, 0)) == 0 for key in keys)


def _find_unused_directory(task_name: str) -> Path:
    """Returns the first of runs/TASK, runs/TASK-2, ... that does not exist."""
    path = Path("runs", task_name)
    number = 1
    while os.path.lexists(path):
        number += 1
        path = Path("runs", f"{task_name}-{number}")
    return path
