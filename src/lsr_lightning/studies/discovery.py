"""Finds the results under a directory: those of studies, finished or not, and those of standalone runs."""

import re
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from lsr_lightning.config.compose import config_to_dict
from lsr_lightning.config.yaml_io import flatten_dict
from lsr_lightning.errors import InputError
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.studies.hashing import NON_RESULT_KEYS
from lsr_lightning.studies.job import read_job_metadata
from lsr_lightning.studies.layout import ARCHIVE_DIRECTORY, RESULTS_FILE, RUNS_DIRECTORY
from lsr_lightning.studies.results import JobId, Result, read_evaluations, read_results
from lsr_lightning.training.settings import compose_train_config
from lsr_lightning.utils.imports import get_short_name

_UNLABELED_KEY_PREFIXES = (*NON_RESULT_KEYS, "seed", "eval_every", "trainer.enable_progress_bar")
_NUMBER_PATTERN = re.compile(r"(\d+(?:\.\d+)?(?:e-?\d+)?)")


def discover_results(directory: Path) -> list[Result]:
    """Returns the results under `directory`, sorted by group, label and seed."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")
    study_runs = []
    standalone_runs = []
    for path in _find_files(directory, "metrics.jsonl"):
        run = Run(path.parent)
        if not (run.path / "config.yaml").exists() or not read_evaluations(run):
            continue
        if read_job_metadata(run.path):
            study_runs.append(run)
        else:
            standalone_runs.append(run)
    results = _collect_study_results(directory, study_runs) + _collect_standalone_results(standalone_runs)
    if not results:
        raise InputError(f"{directory} holds no run with logged metrics, and no {RESULTS_FILE}")
    return sorted(results, key=lambda result: (result.group, _get_natural_sort_key(result.label), result.job_id))


def _find_files(directory: Path, name: str) -> list[Path]:
    """Searches recursively, except in archive directories."""
    return sorted(path for path in directory.rglob(name) if ARCHIVE_DIRECTORY not in path.relative_to(directory).parts)


def _get_natural_sort_key(label: str) -> list[str | float]:
    """Compares the numbers in `label` by value, so that 4 sorts before 10."""
    return [float(part) if index % 2 else part for index, part in enumerate(_NUMBER_PATTERN.split(label))]


def _collect_study_results(directory: Path, runs: list[Run]) -> list[Result]:
    """Merges each study's results.csv with its `runs`. A run replaces a recorded result only if it has finished."""
    results: dict[tuple[Path, JobId], Result] = {}
    for path in _find_files(directory, RESULTS_FILE):
        study_directory = path.parent
        if study_directory == directory or (study_directory / RUNS_DIRECTORY).is_dir():
            for job_id, result in read_results(study_directory).items():
                results[study_directory, job_id] = result

    for run in runs:
        metadata = read_job_metadata(run.path)
        result = Result(
            group=metadata["group"],
            label=metadata["label"],
            seed=metadata["seed"],
            config_hash=metadata["key"],
            evaluations=read_evaluations(run),
            finished=metadata.get("finished", False),
            run_directory=run.path,
        )
        # The run is in STUDY/runs/GROUP/LABEL/seed-N.
        study_directory = run.path.parents[3] if len(run.path.parents) > 3 else directory
        if result.finished or (study_directory, result.job_id) not in results:
            results[study_directory, result.job_id] = result

    if len({study_directory for study_directory, _ in results}) > 1:  # their group names may collide
        for (study_directory, _), result in results.items():
            result.group = f"{study_directory.name}: {result.group}"
    return list(results.values())


def _collect_standalone_results(runs: list[Run]) -> list[Result]:
    """Groups `runs` by task, and labels them by the settings that differ. Of duplicates, the longest is kept."""
    results: dict[JobId, Result] = {}
    for group, configs in _group_configs_by_task(runs).items():
        labels = _make_labels(list(configs.values()), group)
        for (run_directory, config), label in zip(configs.items(), labels, strict=True):
            evaluations = read_evaluations(Run(run_directory))
            result = Result(group, label, config["seed"], "", evaluations, run_directory=run_directory)
            result.finished = (run_directory / "figures").exists() and result.final_steps > 0.9 * config["steps"]
            duplicate = results.get(result.job_id)
            if duplicate:
                paths = f"{duplicate.run_directory} and {run_directory}"
                print(f"lsr: {paths} have the same seed and settings; only the longer is used", file=sys.stderr)
            if not duplicate or duplicate.final_steps < result.final_steps:
                results[result.job_id] = result
    return list(results.values())


def _group_configs_by_task(runs: list[Run]) -> dict[str, dict[Path, dict[str, Any]]]:
    """Returns the config of each run directory, by the task's short name."""
    groups: dict[str, dict[Path, dict[str, Any]]] = defaultdict(dict)
    for run in runs:
        config = yaml.safe_load((run.path / "config.yaml").read_bytes())
        if not isinstance(config, dict) or not {"task", "seed", "schedule_steps"} <= config.keys():
            continue  # another tool's run
        digest_path = run.path / "task.sha256"
        if digest_path.exists():
            config["task_contents"] = digest_path.read_text()[:6]
        groups[get_short_name(config["task"])][run.path] = config
    return groups


def _make_labels(configs: list[dict[str, Any]], group: str) -> list[str]:
    """Returns for each config its overrides that vary among `configs`. The seed is never part of a label."""
    all_overrides = [_get_config_overrides(config) for config in configs]
    keys = dict.fromkeys(key for overrides in all_overrides for key in overrides)
    varying_keys = [key for key in keys if len({str(overrides.get(key)) for overrides in all_overrides}) > 1]
    if not varying_keys:
        return [config.get("method", group) for config in configs]
    labels = []
    for overrides in all_overrides:
        label = ", ".join(f"{key}={overrides[key]}" for key in varying_keys if key in overrides)
        labels.append(label or "the rest")
    return labels


def _get_config_overrides(config: dict[str, Any]) -> dict[str, Any]:
    """Returns `method`, `preset` and the values that differ from their defaults, since a method changes many."""
    selections = {key: config[key] for key in ("method", "preset") if key in config}
    values = flatten_dict(config)
    defaults = {}
    if "skills" in config:
        # The path differs for each seed, so the skills are identified by their training config.
        skills_config_path = Path(config["skills"], "config.yaml")
        if skills_config_path.is_file():
            del values["skills"]
            skills_overrides = _get_config_overrides(yaml.safe_load(skills_config_path.read_bytes()))
            values |= {f"skills.{key}": value for key, value in skills_overrides.items()}
    elif not _imports_user_code(config):
        with suppress(InputError):  # a task or method file may no longer exist
            defaults = flatten_dict(config_to_dict(compose_train_config(selections | {"task": config["task"]})))
    if values.get("schedule_steps") == values["steps"]:
        del values["schedule_steps"]
    return selections | {
        key: value
        for key, value in values.items()
        if not key.startswith(_UNLABELED_KEY_PREFIXES) and (key not in defaults or defaults[key] != value)
    }


def _imports_user_code(config: dict[str, Any]) -> bool:
    return ":" in config["task"] + config["method"] and not config["task"].startswith("gym:")
