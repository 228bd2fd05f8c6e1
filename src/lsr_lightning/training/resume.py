"""Rebuilds the module of a stored run."""

from collections.abc import Mapping
from typing import Any

from lsr_lightning.config.compose import config_from_dict, merge_layers, resolve_paths
from lsr_lightning.config.fields import coerce_value
from lsr_lightning.config.schema import RunConfig, TrainConfig
from lsr_lightning.config.yaml_io import flatten_dict, unflatten_dict
from lsr_lightning.errors import InputError
from lsr_lightning.runs.inputs import compute_input_digests, require_unchanged
from lsr_lightning.tasks.mujoco.task_file import MjcfTaskSpec
from lsr_lightning.training.modules import MetaController, ResetGame, TrainableModule
from lsr_lightning.utils.imports import is_yaml_path

# The run's length, and the settings that have no effect on learning.
_OVERRIDABLE_KEYS = (
    *("steps", "cores", "eval", "eval_every", "stop_at_success", "log_every", "checkpoint_seconds"),
    *("keep_checkpoints", "logger", "logger_args", "tracking", "on_intervention", "trainer"),
)


def build_resumed_module(checkpoint: dict[str, Any], overrides: Mapping[str, Any]) -> TrainableModule:
    """Raises `InputError` if `overrides`, or a changed input file, would make the run differ from the stored one."""
    module_class: type[TrainableModule] = ResetGame if checkpoint["kind"] == "train" else MetaController
    schema = module_class.config_class
    overrides = unflatten_dict(overrides)
    allows_changed_inputs = coerce_value(overrides.pop("allow_changed_inputs", False), bool, "allow_changed_inputs")
    layer = coerce_value(overrides, schema)

    # A file in `task_args` may have moved. Its digest shows whether it is the same file.
    moved_files = flatten_dict(layer.get("task_args", {}), "task_args.").keys() & checkpoint["inputs"].keys()
    for key in sorted(flatten_dict(layer).keys() - moved_files):
        section = key.partition(".")[0]
        if section not in _OVERRIDABLE_KEYS:
            raise InputError(
                f"{section} cannot change when a run is resumed; these can: {', '.join(_OVERRIDABLE_KEYS)}"
            )
    if moved_files:
        layer["task_args"] = resolve_paths(layer["task_args"])

    config = merge_layers(schema, checkpoint["config"], layer)
    world_size = config_from_dict(schema, checkpoint["config"]).world_size
    if config.steps < checkpoint["steps"]:
        raise InputError(f"steps={config.steps} is the new total, and this run has already taken {checkpoint['steps']}")
    if config.world_size != world_size:
        raise InputError(f"this run has {world_size} rank(s), each with its own robots, not {config.world_size}")
    if not allows_changed_inputs:
        require_unchanged(checkpoint["inputs"], _compute_current_inputs(config, checkpoint))
    return module_class.from_checkpoint(config, checkpoint)


def compute_module_inputs(module: TrainableModule) -> dict[str, str]:
    """Returns the digests of the modules and files that the run depends on."""
    agent = module.agent.low_level_agent
    return _compute_inputs(agent.config, agent.task.to_spec(), inference_only=module.run_type == "transfer")


def _compute_current_inputs(config: RunConfig, checkpoint: dict[str, Any]) -> dict[str, str]:
    """`compute_module_inputs` without the module, whose construction would already use the inputs."""
    if isinstance(config, TrainConfig):
        return _compute_inputs(config, checkpoint["agent"]["task"]["spec"], inference_only=False)
    skills = checkpoint["agent"]["skills"]
    return _compute_inputs(
        config_from_dict(TrainConfig, skills["config"]), skills["agent"]["task"]["spec"], inference_only=True
    )


def _compute_inputs(config: TrainConfig, task_spec: dict[str, Any], inference_only: bool) -> dict[str, str]:
    reward_function = MjcfTaskSpec.from_dict(task_spec).reward_function if is_yaml_path(config.task) else None
    return compute_input_digests(config, reward_function, inference_only)
