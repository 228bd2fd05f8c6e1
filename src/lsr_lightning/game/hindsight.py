"""Hindsight experience replay (Andrychowicz et al., 2017), with goals that are harder than those of its `future`."""

import torch

from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.tasks.goal_space import GoalSpace

_TRIVIAL_REPLACEMENT_RATE = 0.8
_CROSSOVER_RATE = 0.4
_GOAL_DISCOUNT = 0.7


def relabel_goals(steps: Steps, goal_space: GoalSpace, fraction: float, generator: torch.Generator) -> None:
    """Gives a random `fraction` of `steps` a goal in hindsight, in place. Every reward becomes -shortfall."""

    def sample_mask(probability: float, column_count: int = 1) -> torch.Tensor:
        return torch.rand(len(steps.obs), column_count, generator=generator, device=steps.obs.device) < probability

    achieved, task_goal = goal_space.get_goals(steps.obs[:, 0])
    goal = goal_space.get_achieved(steps.obs[:, -1] if steps.future_obs is None else steps.future_obs)
    # An object rests in most steps, so its future is often where it is already. Another step's future teaches more.
    is_trivial = goal_space.compute_shortfall(achieved, goal)[:, None] <= 0
    goal = torch.where(is_trivial & sample_mask(_TRIVIAL_REPLACEMENT_RATE), goal.roll(1, 0), goal)
    # Taking some coordinates from the task's goal bridges the gap between what was achieved and what is asked.
    goal = torch.where(sample_mask(_CROSSOVER_RATE) & sample_mask(0.5, goal_space.size), task_goal, goal)
    goal = torch.where(sample_mask(fraction), goal, task_goal)

    steps.obs[..., goal_space.desired_slice] = goal[:, None]
    steps.reward = -goal_space.compute_shortfall(goal_space.get_achieved(steps.obs[:, 1:]), goal[:, None])


def shorten_horizon_at_goals(steps: Steps) -> None:
    """Follows `relabel_goals`. The best value at a goal is 0, so this anchors the critic, and staying still pays."""
    steps.bootstrap_weight = torch.where(steps.reward[:, -1] >= 0, _GOAL_DISCOUNT, 1.0)
