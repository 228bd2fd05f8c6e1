"""Composes the config of a training run, whose defaults depend on the kind of its task."""

from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lsr_lightning.config.compose import (
    Document,
    Layer,
    collect_layers,
    get_top_level_setting,
    is_resolved_config,
    load_builtin_config,
    load_config_document,
    merge_layers_for_ranks,
    parse_user_layers,
    resolve_paths,
    resolve_yaml_paths,
)
from lsr_lightning.config.fields import coerce_value
from lsr_lightning.config.schema import TrainConfig
from lsr_lightning.errors import InputError, prefix_errors
from lsr_lightning.utils.imports import import_object, is_import_path, is_yaml_path


def compose_train_config(overrides: Mapping[str, Any], file: str | Path | None = None) -> TrainConfig:
    """Merges the preset, the task, the method, `file` and `overrides`. Later sources take precedence."""
    user_layers = parse_user_layers(TrainConfig, overrides, file)
    task = get_top_level_setting(TrainConfig, user_layers, "task")
    method = get_top_level_setting(TrainConfig, user_layers, "method")
    preset = get_top_level_setting(TrainConfig, user_layers, "preset")
    user_layers.append(resolve_yaml_paths(task=task, method=method))
    with prefix_errors(file):
        documents = [*_load_task_documents(task, user_layers), load_config_document("method", method)]
        default_layers = collect_layers(TrainConfig, "preset", preset, documents)
        if is_resolved_config(TrainConfig, user_layers[0]):
            default_layers = []
        settings = ChainMap(*reversed([*default_layers, *user_layers]))
        if settings.get("control_hz") or settings.get("on_intervention"):
            default_layers.append(coerce_value(load_builtin_config("kind", "real_robot"), TrainConfig))
        for switch in ("recovery", "reversibility"):
            if settings.get(switch):
                default_layers.insert(0, coerce_value(load_builtin_config("kind", switch), TrainConfig))
        config = merge_layers_for_ranks(TrainConfig, default_layers, user_layers)
    config.task_args = resolve_paths(config.task_args)
    return config


def _load_task_documents(task: str, user_layers: list[Layer]) -> list[Document]:
    """A task takes its defaults from conf/kind/, then from its file. Deferred imports would load torch."""
    user_documents: list[Document] = []
    if task.startswith("gym:"):
        kinds = _get_gym_kinds(task.removeprefix("gym:"), user_layers)
    elif is_yaml_path(task):
        from lsr_lightning.tasks.mujoco.task_file import get_task_kinds, load_task_file

        task_spec, settings = load_task_file(task)
        kinds = get_task_kinds(task_spec)
        user_documents.append((task, settings))
    elif is_import_path(task):
        from lsr_lightning.tasks.contract import Task

        kinds = import_object(task, "task", Task).kinds
    elif task.lower().endswith(".xml"):
        raise InputError(f"task={task} is a model; name it in a task file, as `model: {Path(task).name}`")
    else:
        source, values = load_config_document("task", task)
        kinds = values.pop("kinds", [])
        user_documents.append((source, values))
    return [*(load_config_document("kind", kind) for kind in kinds), *user_documents]


def _get_gym_kinds(name: str, user_layers: list[Layer]) -> list[str]:
    from lsr_lightning.tasks.gymnasium.task import detect_goal_env

    settings = ChainMap(*reversed(user_layers))
    is_goal_conditioned = settings.get("goal_conditioned")
    is_learned = settings.get("vice") or settings.get("goal_examples")
    if is_goal_conditioned is None and not (is_learned or is_resolved_config(TrainConfig, user_layers[0])):
        is_real_robot = settings.get("control_hz") or settings.get("on_intervention")
        may_create = not is_real_robot and (settings.get("robots") != 1 or settings.get("eval", True))
        env_kwargs = dict(ChainMap(*(layer.get("task_args", {}) for layer in reversed(user_layers))))
        is_goal_conditioned = settings.get("goals") or detect_goal_env(name, env_kwargs, may_create)
    if is_goal_conditioned:
        return ["mechanism", "rewarded", "goal_conditioned"]
    return ["mechanism", "rewarded", "goalless", "gymnasium"]
