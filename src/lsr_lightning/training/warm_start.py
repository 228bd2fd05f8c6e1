"""`init=`: a new run that starts from the weights of another."""

import json
from typing import Any

from lsr_lightning.config.compose import config_from_dict
from lsr_lightning.config.schema import TrainConfig
from lsr_lightning.errors import InputError
from lsr_lightning.game.reset_game import ResetGame
from lsr_lightning.runs.loading import load_source
from lsr_lightning.tasks.mujoco.mjcf_task import MjcfTask

# These change the meaning of a network's inputs or weights, even if no shape changes.
_NETWORK_KEYS = ("features", "frame", "code", "separate", "algorithm")
_SIZE_KEYS = ("width", "actor_width", "critics")


def warm_start(module: ResetGame, source: str) -> str:
    """Loads the players that `module` and `source` share, and the task's normalizers. Returns a permanent URI."""
    checkpoint, source_uri = load_source(source)
    if checkpoint["kind"] == "transfer":
        checkpoint = checkpoint["agent"]["skills"]
    source_config = config_from_dict(TrainConfig, checkpoint["config"])
    shared_players = [name for name in module.players if name in source_config.players]
    if not shared_players:
        raise InputError(f"init={source} has none of this method's players")

    expected_weights = module.state_dict()
    for name in shared_players:
        for key in _NETWORK_KEYS:
            value = getattr(source_config.get_player_config(name), key)
            if value != getattr(module.config.get_player_config(name), key):
                raise InputError(f"init={source} was trained with {name}.{key}={value}")
        weights = _select_weights(checkpoint, name, _has_same_rewards(source_config, module.config, name))
        learner = source_config.get_learner_config(name)
        sizes = " ".join(f"learner.{key}={json.dumps(getattr(learner, key))}" for key in _SIZE_KEYS)
        for key, value in weights.items():
            expected_shape = tuple(expected_weights[key].shape) if key in expected_weights else "no such weight"
            if tuple(value.shape) != expected_shape:
                raise InputError(
                    f"init={source} does not fit: {key} has shape {tuple(value.shape)}, expected {expected_shape}; "
                    f"the task's sizes, {name}.skills or the networks differ. It has {sizes}"
                )
        if "state_dict" in checkpoint and learner.critics != module.config.get_learner_config(name).critics:
            raise InputError(f"init={source} does not fit: it has {sizes}")
        module.load_state_dict(weights, strict=False)

    source_spec = checkpoint["agent"]["task"]["spec"]
    if "options" in source_spec and isinstance(module.task, MjcfTask):
        control_type = source_spec["options"]["control"]["type"]
        if control_type != module.task.options.control.type:
            raise InputError(f"init={source} was trained with control: {{type: {control_type}}} in its task file")
    task_state = checkpoint["agent"]["task"]["state"]
    if task_state.keys() != module.task.state_dict().keys():
        raise InputError(f"init={source} is from another kind of task, {source_config.task}")
    module.task.load_state_dict(task_state)
    return source_uri


def _has_same_rewards(first: TrainConfig, second: TrainConfig, name: str) -> bool:
    has_same_terms = first.get_reward_names(name) == second.get_reward_names(name) and first.rewards == second.rewards
    return has_same_terms and first.xy_prior == second.xy_prior


def _select_weights(checkpoint: dict[str, Any], name: str, includes_rewards: bool) -> dict[str, Any]:
    """Returns the player's entries of the module's state dict. A registered model holds only the actors."""
    algorithm_prefix = f"{name}_player.algorithms."
    if "state_dict" in checkpoint:
        prefix = f"{name}_player." if includes_rewards else algorithm_prefix
        return {key: value for key, value in checkpoint["state_dict"].items() if key.startswith(prefix)}
    weights = {}
    for key, value in checkpoint["agent"]["policies"][name].items():
        if key.startswith("actors."):
            _, index, parameter = key.split(".", 2)
            weights[f"{algorithm_prefix}{index}.actor.{parameter}"] = value
    return weights
