"""The data that `goals` and `demonstrations` name. Checkpoints store it, so that resuming needs no file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from lsr_lightning.config.schema import TrainConfig
from lsr_lightning.errors import InputError, RunError, wrap_user_errors
from lsr_lightning.game.goal_setting import GoalSampler
from lsr_lightning.tasks.contract import Array, Task, World, require_finite
from lsr_lightning.tasks.demonstrations import load_demonstrations
from lsr_lightning.tasks.goal_examples import load_goal_examples
from lsr_lightning.tasks.gymnasium.task import GymTask
from lsr_lightning.tasks.gymnasium.world import GymWorld
from lsr_lightning.tasks.mujoco.simulator import SimulatedTask
from lsr_lightning.utils.imports import import_object, is_import_path
from lsr_lightning.utils.tensors import to_tensors

# Has `samples_goals`, and may have `goals` [N, G], and `demonstrations` with the keys of `load_demonstrations`.
InputData = dict[str, Any]


def load_input_data(config: TrainConfig, task: Task) -> InputData:
    data: InputData = {"samples_goals": bool(task.goal_space) and not uses_env_goals(config, task)}
    if config.goals:
        if not task.goal_space:
            raise InputError(f"goals={config.goals} is for a goal-conditioned task, and {config.task} is not one")
        if not is_import_path(config.goals):
            data["goals"] = load_goal_examples(config.goals, task.goal_space.size, "goals")
    if config.demonstrations:
        max_steps = min(config.get_learner_config(name).buffer_size for name in config.players)
        data["demonstrations"] = load_demonstrations(config.demonstrations, task, max_steps)
        task.calibrate(data["demonstrations"]["observations"])
    return to_tensors(data)


def uses_env_goals(config: TrainConfig, task: Task) -> bool:
    """Whether a goal changes only at a reset: no `goals` are given, and there may be no copy to sample them from."""
    return isinstance(task, GymTask) and not config.goals and config.total_env_count == 1 and not config.eval


def make_goal_sampler(config: TrainConfig, task: Task, data: InputData) -> GoalSampler | None:
    """Returns the source of the turns' goals, or None if the env's observations keep theirs."""
    if not (task.goal_space and data["samples_goals"]):
        return None
    if not config.goals:
        return task.draw_goals
    if "goals" in data:
        return lambda count, rng: rng.choice(data["goals"].numpy(), count)
    function = import_object(config.goals, "goals")
    label = f"goals={config.goals}"
    goal_size = task.goal_space.size

    def sample_goals(count: int, rng: np.random.Generator) -> Array:
        with wrap_user_errors(label):
            goals = np.asarray(function(count, rng), float)
        if goals.shape != (count, goal_size):
            raise RunError(f"{label} returned shape {goals.shape} for count={count}; expected {(count, goal_size)}")
        return require_finite(goals, label, "goals")

    return sample_goals


def ignore_own_goals(world: World) -> None:
    """Keeps an env from ending at its own goal, which is not the turn's."""
    if isinstance(world, GymWorld):
        world.ignores_success = True


def make_demonstration_rows(demonstrations: Mapping[str, Tensor], task: Task) -> TensorDictBase:
    """Returns rows for replay. An episode, which continues while the observations are consecutive, is one turn."""
    raw_obs, raw_next_obs = demonstrations["observations"], demonstrations["next_observations"]
    obs, next_obs = (torch.from_numpy(task.to_float32(rows.numpy())) for rows in (raw_obs, raw_next_obs))
    zeros = torch.zeros(len(obs))
    is_terminal = demonstrations.get("terminals", zeros) != 0
    starts_turn = torch.cat([torch.tensor([True]), is_terminal[:-1] | (next_obs[:-1] != obs[1:]).any(1)])
    turn_index = starts_turn.cumsum(0) - 1
    start_indices = starts_turn.nonzero()[:, 0][turn_index]
    turn_step = torch.arange(len(obs)) - start_indices
    low, high = torch.tensor(task.action_range)
    rows = {
        "obs": obs,
        "next_obs": next_obs,
        "start": obs[start_indices],
        "action": (2 * (demonstrations["actions"] - low) / (high - low) - 1).nan_to_num().clamp(-1, 1).float(),
        "skill": zeros.long(),
        "turn_step": turn_step,
        "remaining_steps": turn_index.bincount()[turn_index] - 1 - turn_step,
        "reward": demonstrations.get("rewards", zeros).float(),
        "forward_return": zeros,
        "failed": is_terminal,
    }
    if isinstance(task, SimulatedTask):  # its own rule, since `terminals` often marks any end of an episode
        rows["failed"] = torch.from_numpy(task.failed(raw_next_obs.numpy()))
    if task.goal_space:
        rows["reward"] = task.goal_space.compute_reward(*task.goal_space.get_goals(next_obs))
        rows["failed"] = zeros.bool()  # such an episode terminates at its goal
    if task.step_info_sizes:
        rows["step_info"] = torch.zeros(len(obs), sum(task.step_info_sizes.values()))
    return TensorDict(rows, [len(obs)])
