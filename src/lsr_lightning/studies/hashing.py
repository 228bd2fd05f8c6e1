"""The hash of everything that determines a job's results. It is stored as `key` in results.csv and job.json.

A change to the hash inputs invalidates all finished jobs and recorded results.
"""

import hashlib
import json
from functools import reduce
from pathlib import Path
from typing import Any

from lsr_lightning.config.compose import config_to_dict
from lsr_lightning.config.schema import RunConfig, TrainConfig
from lsr_lightning.config.yaml_io import flatten_dict
from lsr_lightning.errors import InputError
from lsr_lightning.runs.inputs import compute_input_digests
from lsr_lightning.utils.files import expand_user_path
from lsr_lightning.utils.imports import get_short_name, is_yaml_path

# Settings that cannot change a result.
NON_RESULT_KEYS = (
    "cores",
    "checkpoint_seconds",
    "keep_checkpoints",
    "logger",
    "logger_args",
    "register",
    "log_every",
    "tracking",
    "require_updates",
)
# A setting that is newer than some recorded results is hashed only if it differs from the value that they ran with.
_NEUTRAL_VALUES: dict[str, Any] = {
    "eval_steps": None,
    "stop_at_success": None,
    "learner.actor_weight_decay": 0,
    "learner.actor_width": None,
    "learner.final_entropy": None,
    "learner.action_gap": 0,
    "learner.critics": 2,
    "rewards.failure.options.risk": 0,
    "rewards.task_failure.options.risk": 0,
    "goal_conditioned": False,
    "goals": None,
    "return_share": 0,
    "demonstrations": None,
    "reset.goal_test_every": 0,
    "forward.goal_test_every": 0,
    "reset.hindsight": 0,
    "forward.hindsight": 0,
    "recovery": False,
    "reversibility": False,
    "recovery_timeout": 300,
    "common_rewards": [],
    "reset.relocate": 0,
    "forward.relocate": 0,
    "reset.postural": False,
    "reset.updates_per_own_step": None,
    "forward.postural": False,
    "forward.updates_per_own_step": None,
    "turn_schedule": None,
    "turn_schedule_options": {},
    "other_players": {},
    "reset.learner": {},
    "reset.algorithm": "sac",
    "reset.algorithm_options": {},
    "reset.borrow": 0,
    "reset.borrow_from": "reset",
    "forward.learner": {},
    "forward.algorithm": "sac",
    "forward.algorithm_options": {},
    "forward.borrow_from": "reset",
    "forward.skills": 1,
    "forward.frame": "world",
    "forward.code": "one_hot",
    "forward.deal": "random",
    "forward.separate": False,
    "forward.relabel": 0,
}
_NEUTRAL_TRANSFER_VALUES: dict[str, Any] = {"eval_steps": None, "stop_at_success": None, "exact_physics": True}


def compute_config_hash(hash_inputs: dict[str, Any]) -> str:
    """Returns 12 hexadecimal digits for the result of `get_hash_inputs`."""
    return hashlib.sha256(json.dumps(hash_inputs, sort_keys=True).encode()).hexdigest()[:12]


def get_hash_inputs(config: RunConfig) -> dict[str, Any]:
    """Returns the settings that determine the results, with each path replaced by a digest of the file's contents.

    The caller must replace `init` and `skills`, see `resolve_agent_source`.
    """
    values = {key: value for key, value in config_to_dict(config).items() if key not in NON_RESULT_KEYS}
    if isinstance(config, TrainConfig):
        _drop_neutral_values(values, _NEUTRAL_VALUES)
        values |= _compute_task_and_code_digests(config, values["task_args"])
    else:
        _drop_neutral_values(values, _NEUTRAL_TRANSFER_VALUES)
    for key in ("goal_examples", "goals", "demonstrations"):
        if values.get(key):
            values[key] = _compute_data_digest(key, values[key])
    for key in ("task", "method"):
        if is_yaml_path(values.get(key, "")):
            values[key] = get_short_name(values[key])
    return values


def resolve_agent_source(source: str) -> tuple[str, str]:
    """Returns a digest of the agent that `source` currently refers to, and the URI of that exact version."""
    from lsr_lightning.runs.loading import load_source
    from lsr_lightning.utils.tensors import map_leaves

    checkpoint, source_uri = load_source(source)
    agent = map_leaves(lambda value: value.tolist() if hasattr(value, "tolist") else value, checkpoint["agent"])
    return hashlib.sha256(repr(agent).encode()).hexdigest(), source_uri


def _drop_neutral_values(values: dict[str, Any], neutral_values: dict[str, Any]) -> None:
    for dotted_key, neutral_value in neutral_values.items():
        *sections, key = dotted_key.split(".")
        parent = reduce(lambda section, name: section.get(name, {}), sections, values)
        if key in parent and parent[key] == neutral_value:
            del parent[key]


def _compute_task_and_code_digests(config: TrainConfig, task_args: dict[str, Any]) -> dict[str, Any]:
    """Returns the hash inputs for a task file, for the files in `task_args` and for the user's modules."""
    values: dict[str, Any] = {}
    reward_function = None
    if is_yaml_path(config.task):
        from lsr_lightning.tasks.mujoco.task_file import load_task_file

        task_spec, _ = load_task_file(config.task)
        values["task"] = task_spec.compute_digest()
        reward_function = task_spec.reward_function
    input_digests = compute_input_digests(config, reward_function)
    if input_digests:
        arguments = flatten_dict(task_args, "task_args.")
        values["task_args"] = {key: value for key, value in arguments.items() if key not in input_digests}
        values["inputs"] = input_digests
    return values


def _compute_data_digest(key: str, name: str) -> str:
    """Returns a digest of the file or the directory `name`. Any other name, such as a dataset's ID, is its own."""
    path = expand_user_path(name)
    if key != "goal_examples" and not path.exists():
        return name
    digests = []
    try:
        for file_path in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            with file_path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    except OSError as error:
        raise InputError(f"{key}={name} cannot be read: {error.strerror}") from None
    return " ".join(digests)
