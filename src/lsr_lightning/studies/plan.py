"""Expands a study file into jobs, and validates the config of each."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from lsr_lightning.config.compose import compose_transfer_config, list_config_files
from lsr_lightning.config.schema import RunConfig, TrainConfig, TransferConfig
from lsr_lightning.config.yaml_io import flatten_dict, load_raw_yaml, unflatten_dict
from lsr_lightning.errors import InputError, make_unknown_name_error, prefix_errors
from lsr_lightning.studies.hashing import NON_RESULT_KEYS, compute_config_hash, get_hash_inputs, resolve_agent_source
from lsr_lightning.studies.job import Job
from lsr_lightning.studies.layout import RUNS_DIRECTORY, slugify
from lsr_lightning.studies.study_file import MAX_JOBS, Settings, expand_grid, join_names, parse_section, parse_seeds
from lsr_lightning.training.settings import compose_train_config
from lsr_lightning.utils.files import expand_user_path
from lsr_lightning.utils.imports import get_short_name, is_yaml_path

_GROUP_KEYS = ("settings", "grid", "variants", "seeds", "skills_from")
_TOP_LEVEL_KEYS = {
    "train": {setting.name for setting in fields(TrainConfig)},
    "transfer": {setting.name for setting in fields(TransferConfig)},
}


@dataclass
class Study:
    name: str
    output_directory: Path
    jobs: list[Job] = field(default_factory=list)  # each after its upstream job


def build_study(source: str, overrides: Mapping[str, Any]) -> Study:
    """Plans the jobs of a study, and writes nothing.

    Args:
        source: The name of a built-in study, or the path of a study file.
        overrides: `out`, `seeds` and settings. Each setting applies to every job whose config has it.
    """
    builtin_studies = list_config_files("study")
    setting_overrides = flatten_dict(unflatten_dict(overrides))
    if source not in builtin_studies and not is_yaml_path(source):
        raise make_unknown_name_error("study", source, builtin_studies)
    out = setting_overrides.pop("out", None)
    seeds_override = setting_overrides.pop("seeds", None)
    _validate_override_keys(setting_overrides)

    name = get_short_name(source)
    output_directory = expand_user_path(out or _get_default_output_directory(name, setting_overrides))
    study = Study(name, output_directory.absolute())
    with prefix_errors(source):
        document = load_raw_yaml(builtin_studies.get(source) or expand_user_path(source))
        parse_section(document, "", ("seeds", "groups"))
        groups = parse_section(document.get("groups"), "groups")
        if not groups:
            raise InputError("groups is empty")
        default_seeds = document.get("seeds", ["0"])
        for group, section in groups.items():
            group_spec = parse_section(section, f"groups.{group}", _GROUP_KEYS)
            seeds = parse_seeds(seeds_override or group_spec.get("seeds", default_seeds))
            study.jobs += _build_group_jobs(study, group, group_spec, seeds, setting_overrides)
    return study


def _validate_override_keys(overrides: Settings) -> None:
    allowed_keys = (_TOP_LEVEL_KEYS["train"] | _TOP_LEVEL_KEYS["transfer"]) - {"seed", "skills"}
    for key in overrides:
        if key.partition(".")[0] not in allowed_keys:
            raise make_unknown_name_error("key", key, allowed_keys | {"seeds", "workers", "ray"})


def _get_default_output_directory(name: str, overrides: Settings) -> Path:
    """Overrides that can change results select a separate directory, so that they do not replace the study's own."""
    changes = [f"{key}={value}" for key, value in sorted(overrides.items()) if not key.startswith(NON_RESULT_KEYS)]
    if not changes:
        return Path("studies", name)
    return Path("studies", f"{name}-{slugify(join_names(*changes))}")


def _build_group_jobs(
    study: Study, group: str, group_spec: dict[str, Any], seeds: list[int], overrides: Settings
) -> list[Job]:
    """Returns a job for each configuration of the group and each seed, or each upstream job with one of `seeds`."""
    location = f"groups.{group}"
    upstream_group = group_spec.get("skills_from")
    has_upstream = upstream_group is not None
    seeds_and_upstream_jobs = _pair_seeds_with_upstream_jobs(study, upstream_group, seeds, location)
    configurations = list(itertools.islice(expand_grid(group_spec, location, overrides), MAX_JOBS + 1))
    if len(study.jobs) + len(configurations) * len(seeds_and_upstream_jobs) > MAX_JOBS:
        raise InputError(f"with {location}, the study exceeds the limit of {MAX_JOBS:,} jobs")

    jobs = []
    for name, group_settings in configurations:
        command = "transfer" if has_upstream or "skills" in group_settings else "train"
        if command == "train" and str(group_settings.get("task")) in list_config_files("transfer/task"):
            raise InputError(f"{location} is a transfer with no source: set skills_from to a training group's name")
        settings = _merge_job_settings(command, group_settings, overrides, study.name)
        with prefix_errors(join_names(location, name)):
            config = _compose_job_config(command, settings)
            hash_inputs = get_hash_inputs(config)
            source_key = "init" if command == "train" else "skills"
            if hash_inputs.get(source_key) and not has_upstream:
                # Pin the version that was hashed, in case an alias moves before the job starts.
                hash_inputs[source_key], settings[source_key] = resolve_agent_source(hash_inputs[source_key])

        for seed, upstream_job in seeds_and_upstream_jobs:
            label = name or group
            job_settings = settings | {"seed": seed}
            if upstream_job:
                label = join_names(upstream_job.label, name)
                job_settings["skills"] = str(upstream_job.run_directory)
                hash_inputs["skills"] = upstream_job.config_hash
            job = Job(
                group=group,
                label=label,
                seed=seed,
                config_hash=compute_config_hash(hash_inputs),
                command=command,
                settings=job_settings,
                steps=config.steps,
                tracking=config.tracking,
                run_directory=study.output_directory
                / RUNS_DIRECTORY
                / slugify(group)
                / slugify(label)
                / f"seed-{seed}",
                working_directory=Path.cwd(),
                upstream_job=upstream_job,
            )
            jobs.append(job)
    return jobs


def _pair_seeds_with_upstream_jobs(
    study: Study, upstream_group: str | None, seeds: list[int], location: str
) -> list[tuple[int, Job | None]]:
    if upstream_group is None:
        return [(seed, None) for seed in seeds]
    upstream_jobs = [job for job in study.jobs if job.group == upstream_group and job.command == "train"]
    if not upstream_jobs:
        raise InputError(f"{location}.skills_from={upstream_group} names no training group above it")
    pairs: list[tuple[int, Job | None]] = [(job.seed, job) for job in upstream_jobs if job.seed in seeds]
    if not pairs:
        raise InputError(f"{location}.seeds has none of the seeds of {upstream_group}")
    return pairs


def _merge_job_settings(command: str, group_settings: Settings, overrides: Settings, study_name: str) -> Settings:
    settings: Settings = {"cores": 1}
    if command == "train":
        settings["register"] = f"study-{study_name}"  # the default name would move `latest` of the user's model
    else:
        settings["skills"] = "-"  # a placeholder for the upstream job's run directory
    settings |= group_settings
    settings["trainer.enable_progress_bar"] = False
    settings |= {key: value for key, value in overrides.items() if key.partition(".")[0] in _TOP_LEVEL_KEYS[command]}
    return settings


def _compose_job_config(command: str, settings: Settings) -> RunConfig:
    config = compose_train_config(settings) if command == "train" else compose_transfer_config(settings)
    if config.world_size > 1:
        raise InputError(f"a study's jobs have one rank each, not {config.world_size}; use workers= for parallelism")
    return config
