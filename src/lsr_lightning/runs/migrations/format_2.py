"""Converts a checkpoint from format 2 to format 3, which renamed keys and split flat weight vectors into layers."""

import re
from contextlib import closing
from typing import Any

import torch

from lsr_lightning.config.compose import config_from_dict
from lsr_lightning.config.schema import TrainConfig
from lsr_lightning.game.agent_builder import build_task
from lsr_lightning.runs.migrations.flat_weights import (
    split_actor_weights,
    split_learner_weights,
    split_optimizer_states,
)

State = dict[str, Any]

_OBJECTIVE_KEYS = {
    "classifier.f.centres": "objective.network.centers",
    "classifier.f.": "objective.network.",
    "classifier.top": "objective.max_logit",
    "classifier.": "objective.",
}


def migrate_format_2(checkpoint: State) -> None:
    """Converts in place. No weight, optimizer state or stored transition changes its value."""
    if "readings" in checkpoint:
        checkpoint["unlogged_metrics"] = checkpoint.pop("readings")
    if checkpoint["kind"] == "transfer":
        migrate_format_2(checkpoint["agent"]["skills"])
        _migrate_transfer_state(checkpoint)
        return

    config = config_from_dict(TrainConfig, checkpoint["config"])
    old_agent = checkpoint["agent"]
    task_state = old_agent["task"]["statistics"]
    _migrate_task_normalizers(task_state)
    agent = checkpoint["agent"] = {"task": {"spec": old_agent["task"]["saved"], "state": task_state}}
    with closing(build_task(config, agent)) as task:
        action_size = task.action_size
    agent["policies"] = {
        name: split_actor_weights(old_agent[name], config.get_learner_config(name), action_size)
        for name in config.players
    }
    if "state_dict" in checkpoint:
        weights = checkpoint["state_dict"]
        split_optimizer_states(checkpoint["optimizer_states"], weights, config, action_size)
        checkpoint["state_dict"] = _rename_weights(split_learner_weights(weights, config, action_size), config)
        checkpoint["iteration_count"] = checkpoint.pop("iteration_start") // config.iteration_steps
        steps_per_env = checkpoint["iteration_count"] * config.collect
        checkpoint["ranks"] = [_migrate_rank(rank, config, steps_per_env) for rank in checkpoint["ranks"]]


def _migrate_transfer_state(checkpoint: State) -> None:
    _rename_keys(checkpoint["state_dict"], decisions="decision_count")
    for rank in checkpoint["ranks"]:
        _rename_keys(rank, episodes="skill_rollout", actions="action_rng")
        _rename_keys(rank["skill_rollout"], counters="episodes")
        _rename_keys(rank["skill_rollout"]["episodes"], goal="goal_index", clock="step_count")
        _rename_keys(rank["replay"]["rows"], ceiling="value_upper_bound")


def _migrate_rank(rank: State, config: TrainConfig, steps_per_env: int) -> State:
    rollout = rank["begun"]
    turns = rank["turns"]
    for rows in (rollout, rollout.get("next", {})):
        _rename_keys(rows, obs="observation")
    replays = {name: rank[f"{name}_replay"] for name in config.players}
    replay_rows = [replay["rows"] for replay in replays.values()]
    for rows in (rollout, rollout.get("next", {}), turns["turns"], rank["ledger"], *replay_rows):
        _rename_keys(rows, clock="turn_step", noisy="is_stochastic", robot="env_index", left="remaining_steps")
    _rename_keys(rank["env"], placed="is_initialized")
    skill_queue = turns.pop("deck")
    turns["skill_queues"] = [skill_queue if name == "reset" else [] for name in config.players]
    turns["step_count"] = steps_per_env + (rollout["action"].shape[1] if rollout else 0)
    worker = {
        "env": rank["env"],
        "turn_taking": turns,
        "turn_buffer": rank["ledger"],
        "rollout": rollout,
        "is_rollout_stored": rank["is_stored"],
        "action_rng": rank["actions"],
        "global_generators": rank["global_generators"],
    }
    return {"worker": worker, "replays": replays, "generators": rank["generators"]}


def _migrate_task_normalizers(state: State) -> None:
    for normalizer in (state[key] for key in ("states", "rewards") if key in state):
        normalizer["count"] = torch.tensor(normalizer["count"])
        normalizer["min_std"] = torch.tensor(normalizer.pop("floor"), dtype=torch.float64)
    _rename_keys(state, states="observation_normalizer", rewards="reward_normalizer")


def _rename_weights(weights: State, config: TrainConfig) -> State:
    renamed: State = {}
    for key, value in weights.items():
        if match := re.fullmatch(r"(\w+)_player\.rewards\.(\d+)\.(.+)", key):
            term = config.rewards[config.get_reward_names(match[1])[int(match[2])]].term
            prefix = f"{match[1]}_player.rewards.term_modules.{match[2]}."
            renamed |= {prefix + name: tensor for name, tensor in _migrate_term_entry(term, match[3], value).items()}
        elif match := re.fullmatch(r"(\w+_player)\.scales\.(\d+)\.(\w+)", key):
            prefix = f"{match[1]}.rewards.normalizer_modules.{match[2]}."
            renamed[prefix + match[3]] = value.reshape(1) if match[3] == "variance" else value
            renamed |= {f"{prefix}mean": torch.zeros(1), f"{prefix}min_std": torch.tensor(1e-8)}
        elif key.startswith("classifier."):
            old_prefix = next(prefix for prefix in _OBJECTIVE_KEYS if key.startswith(prefix))
            renamed[key.replace(old_prefix, _OBJECTIVE_KEYS[old_prefix], 1)] = value
        elif not key.startswith("forward_value."):  # a copy of the forward player's networks
            renamed[key.replace("_player.senses.", "_player.encoder.")] = value
    return renamed


def _migrate_term_entry(term: str, key: str, value: torch.Tensor) -> State:
    module, _, field = key.partition(".")
    if term not in ("dads", "metra") or module not in ("states", "changes"):
        return {key: value}
    normalizer = "state_normalizer" if module == "states" else "delta_normalizer"
    if field == "fresh":
        return {f"{normalizer}.count": (~value).long(), f"{normalizer}.min_std": torch.tensor(1e-3)}
    return {f"{normalizer}.{field}": value}


def _rename_keys(state: State, **new_keys: str) -> None:
    for old_key, new_key in new_keys.items():
        if old_key in state:
            state[new_key] = state.pop(old_key)
