"""Ordinary episodic envs of any task, for use with other libraries."""

import os
from typing import Any

import gymnasium
from torchrl.envs import StepCounter, TransformedEnv

from lsr_lightning.config.fields import coerce_value
from lsr_lightning.envs.gym_env import TaskGymEnv
from lsr_lightning.envs.task_env import TaskEnv
from lsr_lightning.errors import InputError
from lsr_lightning.tasks import make_task
from lsr_lightning.utils.cpu import get_available_cpu_count
from lsr_lightning.utils.imports import add_file_search_paths

MAX_ENV_COUNT = 4096


def make_env(
    task: str | os.PathLike[str], num_envs: int = 1, seed: int = 0, task_args: dict[str, Any] | None = None
) -> TransformedEnv:
    """Returns `task` as a TorchRL env with the batch size [num_envs].

    An episode starts in a random initial state, terminates at a failure, and is truncated after the task's
    `trial_steps`. `observation` and `action` are in the task's own units, as a loaded agent's are.
    """
    num_envs = coerce_value(num_envs, int, "num_envs")
    if not 1 <= num_envs <= MAX_ENV_COUNT:
        raise InputError(f"num_envs must be from 1 to {MAX_ENV_COUNT:,}, not {num_envs:,}")
    add_file_search_paths(os.fspath(task))
    instance = make_task(os.fspath(task), task_args)
    instance.validate_for_training()
    world = instance.world(num_envs, get_available_cpu_count())
    return TransformedEnv(TaskEnv(instance, world, instance.draw_starts, seed), StepCounter(instance.trial_steps))


def make_gym_env(
    task: str | os.PathLike[str], task_args: dict[str, Any] | None = None, render_mode: str | None = None
) -> gymnasium.Env[Any, Any]:
    """Returns `task` as a single Gymnasium env, with the episodes of `make_env`. `info` holds the task's metrics."""
    spec = gymnasium.envs.registration.EnvSpec(
        "lsr_lightning/Task-v0", f"{TaskGymEnv.__module__}:{TaskGymEnv.__name__}"
    )
    env = gymnasium.make(spec, task=os.fspath(task), task_args=task_args, render_mode=render_mode)
    assert isinstance(env.unwrapped, TaskGymEnv)
    return gymnasium.wrappers.TimeLimit(env, env.unwrapped.task.trial_steps)
