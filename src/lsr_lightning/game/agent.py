"""Trained policies, with a NumPy interface."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lsr_lightning.config.compose import config_to_dict
from lsr_lightning.config.schema import FORWARD_PLAYER, RECOVERY_PLAYER, RESET_PLAYER, TrainConfig
from lsr_lightning.errors import InputError
from lsr_lightning.game.policy import Policy
from lsr_lightning.tasks.contract import Array, Task

_FIRST_SKILL = torch.zeros(1, dtype=torch.int64)
Observation = ArrayLike | Mapping[str, Any]


class Agent:
    """Maps the task's raw observations, [D] or [..., D], to deterministic actions in the task's own units."""

    def __init__(self, config: TrainConfig, task: Task, policies: Mapping[str, Policy]) -> None:
        self.config = config
        self.task = task
        self.policies = policies

    @property
    def num_skills(self) -> int:
        """The number of the reset player's skills, or 0 if there is no such player."""
        return self.config.reset.skills if RESET_PLAYER in self.policies else 0

    @property
    def low_level_agent(self) -> "Agent":
        """The agent that produces the robot's actions. `TransferAgent` has this property too."""
        return self

    def act(self, obs: Observation, player: str = FORWARD_PLAYER) -> Array:
        """Returns the action of `player`, who must have one skill and the world frame."""
        if player not in self.policies:
            raise InputError(f"method={self.config.method} trains no {player} policy")
        player_config = self.config.get_player_config(player)
        if player_config.skills > 1 or player_config.frame != "world":
            raise InputError(f"the {player} player's action depends on a skill and a start; call `skill`")
        rows = self.validate_observations(obs)
        return apply_batched(partial(self.act_batch, player=player), rows.shape[:-1], rows)

    def recover(self, obs: Observation) -> Array:
        """Returns the action with which the recovery player gets a fallen robot up."""
        if RECOVERY_PLAYER not in self.policies:
            raise InputError("this run has no recovery policy; a task file's walker gets one with recovery=true")
        return self.act(obs, RECOVERY_PLAYER)

    def skill(self, z: ArrayLike, obs: Observation, start: Observation, player: str = RESET_PLAYER) -> Array:
        """Returns the action of skill `z`, which began at the observation `start`. The arguments are broadcast."""
        num_skills = self.config.get_player_config(player).skills if player in self.policies else 0
        return compute_skill_action(partial(self.skill_batch, player=player), self, num_skills, z, obs, start)

    def act_batch(self, obs: Tensor, player: str = FORWARD_PLAYER) -> Tensor:
        """`act` on float32 observations [B, D], without validation."""
        return self.skill_batch(_FIRST_SKILL, obs, obs, player)

    def skill_batch(self, z: Tensor, obs: Tensor, start: Tensor, player: str = RESET_PLAYER) -> Tensor:
        """`skill` on `z` [B] and float32 observations [B, D], without validation."""
        policy = self.policies[player]
        action = policy.rescale_action(policy(obs, start, z), obs).to(self.task.action_dtype)
        shape = self.task.action_shape
        return action if shape is None else action.reshape(action.shape[0], *shape)

    def validate_observations(self, obs: Observation, name: str = "obs") -> Tensor:
        """Returns `obs` as a float32 tensor [..., D]. Error messages call the argument `name`."""
        array = np.asarray(self.task.flatten(obs), np.float64)
        size = self.task.observation_size
        if array.shape[-1:] != (size,):
            raise InputError(f"{name} has shape {array.shape}, but {self.config.task} observes {size} values")
        array = self.task.to_float32(array)
        if not np.isfinite(array).all():
            raise InputError(f"{name} holds NaN or infinity")
        return torch.from_numpy(array)

    def state_dict(self) -> dict[str, Any]:
        return {
            "task": {"spec": self.task.to_spec(), "state": self.task.state_dict()},
            "policies": {name: policy.state_dict() for name, policy in self.policies.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.task.load_state_dict(state["task"]["state"])
        for name, policy in self.policies.items():
            policy.load_state_dict(state["policies"][name])

    def to_checkpoint(self) -> dict[str, Any]:
        """Returns a checkpoint without the state of training."""
        return {"kind": "train", "config": config_to_dict(self.config), "agent": self.state_dict()}


def apply_batched(function: Callable[..., Tensor], batch_shape: tuple[int, ...], *inputs: Tensor) -> Array:
    """Applies `function`, which takes one batch dimension, to `inputs` whose leading dimensions are `batch_shape`."""
    flat_inputs = [tensor.reshape(math.prod(batch_shape), *tensor.shape[len(batch_shape) :]) for tensor in inputs]
    with torch.inference_mode():
        output = function(*flat_inputs).numpy()
    return np.ascontiguousarray(output).reshape((*batch_shape, *output.shape[1:]))


def compute_skill_action(
    function: Callable[..., Tensor], agent: Agent, num_skills: int, z: ArrayLike, obs: Observation, start: Observation
) -> Array:
    """Validates and broadcasts `z`, `obs` and `start`, and applies the batched skill policy `function` to them."""
    if not num_skills:
        raise InputError(f"method={agent.config.method} trains no skills")
    skill = validate_indices(z, num_skills, "z")
    obs_rows = agent.validate_observations(obs)
    start_rows = agent.validate_observations(start, "start")
    shape = broadcast_batch_shapes(z=skill.shape, obs=obs_rows.shape[:-1], start=start_rows.shape[:-1])
    return apply_batched(
        function, shape, skill.expand(shape), obs_rows.expand(*shape, -1), start_rows.expand(*shape, -1)
    )


def validate_indices(value: ArrayLike, count: int, name: str) -> Tensor:
    """Returns `value` as an int64 tensor, or raises `InputError` unless it holds integers in [0, count)."""
    array = np.asarray(value)
    if array.dtype.kind not in "iu" or ((array < 0) | (array >= count)).any():
        raise InputError(f"{name} must be an integer from 0 to {count - 1}, not {array}")
    return torch.from_numpy(array.astype(np.int64))


def broadcast_batch_shapes(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the broadcast of `shapes`, or raises an `InputError` that names each argument."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        sizes = ", ".join(f"{name} {tuple(shape)}" for name, shape in shapes.items())
        raise InputError(f"the batch sizes differ: {sizes}") from None
