"""A controller, together with the frozen skills that it selects from."""

from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lsr_lightning.config.schema import FORWARD_PLAYER, TransferConfig
from lsr_lightning.errors import InputError
from lsr_lightning.game.agent import (
    Agent,
    apply_batched,
    broadcast_batch_shapes,
    compute_skill_action,
    validate_indices,
)
from lsr_lightning.hierarchy.q_network import build_q_network, compute_controller_features
from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.locomotion import Locomotion
from lsr_lightning.tasks.mujoco.navigation import NavigationTask


class TransferAgent:
    """To use it, call `z = choose(obs)`, run `skill(z, obs, start)` for `skill_steps` steps, and choose again."""

    def __init__(self, config: TransferConfig, skills: Agent) -> None:
        source = f"skills={config.skills}"
        if not skills.num_skills:
            raise InputError(f"{source} has no skills: it was trained with method={skills.config.method}")
        if config.robot not in (None, skills.config.task, skills.config.task_name):
            raise InputError(f"{source} is from another robot: {skills.config.task}, not robot={config.robot}")
        if not isinstance(skills.task, Locomotion):
            raise InputError(f"{source} is from another robot: {skills.config.task} cannot walk the {config.task_name}")
        self.config = config
        self.low_level_agent = skills
        self.task = skills.task
        self.course = NavigationTask(config.course)
        self.skill_steps = config.skill_steps
        self.num_skills = skills.num_skills
        self.has_forward_action = config.forward_action and FORWARD_PLAYER in skills.policies
        self.num_actions = self.num_skills + 1 if self.has_forward_action else self.num_skills
        self.state_size = len(self.encode(torch.tensor(self.task.home).float(), torch.tensor(0)))
        self.q = build_q_network(self.state_size, self.num_actions, config.controller).requires_grad_(False)

    def choose(self, obs: ArrayLike, goal: ArrayLike = 0) -> Any:
        """Returns the skill to run next. `goal` is the index of the current waypoint, and 0 in the maze."""
        rows = self.low_level_agent.validate_observations(obs)
        goal_index = validate_indices(goal, len(self.course.goals), "goal")
        shape = broadcast_batch_shapes(obs=rows.shape[:-1], goal=goal_index.shape)
        return apply_batched(self.choose_batch, shape, rows.expand(*shape, -1), goal_index.expand(shape))[()]

    def act(self, obs: ArrayLike) -> Array:
        """Returns the action of the forward policy that was trained with the skills."""
        return self.low_level_agent.act(obs)

    def recover(self, obs: ArrayLike) -> Array:
        """Returns the action of the recovery policy that was trained with the skills."""
        return self.low_level_agent.recover(obs)

    def skill(self, z: ArrayLike, obs: ArrayLike, start: ArrayLike) -> Array:
        """Returns the low-level action of choice `z`, which began at the observation `start`."""
        return compute_skill_action(self.skill_batch, self.low_level_agent, self.num_actions, z, obs, start)

    def choose_batch(self, obs: Tensor, goal: Tensor) -> Tensor:
        """`choose` on float32 observations [B, D] and `goal` [B], without validation."""
        return self.q(self.encode(obs, goal)).argmax(-1)

    def skill_batch(self, z: Tensor, obs: Tensor, start: Tensor) -> Tensor:
        """`skill` on `z` [B] and float32 observations [B, D], without validation."""
        skills = self.low_level_agent
        if not self.has_forward_action and skills.config.reset.frame == "start":
            return skills.skill_batch(z, obs, start)  # such skills are invariant to `config.frame`
        view = self.task.transform_to_frame(obs, start, self.config.frame)
        start_view = self.task.transform_to_frame(start, start, self.config.frame)
        action = skills.skill_batch(z.clamp(max=self.num_skills - 1), view, start_view)
        if not self.has_forward_action:
            return action
        return torch.where(z[:, None] == self.num_skills, skills.act_batch(view), action)

    def encode(self, obs: Tensor, goal: Tensor) -> Tensor:
        """Maps observations [..., D] and goal indices [...] to the Q-network's input [..., state_size]."""
        goals = torch.from_numpy(self.course.goals).float()
        return compute_controller_features(self.task, goals, obs, goal, self.config.controller.features)

    def state_dict(self) -> dict[str, Any]:
        """Includes the skills, so that a transfer run does not depend on their source."""
        return {"q": self.q.state_dict(), "skills": self.low_level_agent.to_checkpoint()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.q.load_state_dict(state["q"])
        self.low_level_agent.load_state_dict(state["skills"]["agent"])
