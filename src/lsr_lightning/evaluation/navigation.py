"""Evaluates a high-level controller on its navigation course."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lsr_lightning.evaluation.task_evaluation import collect_skill_rollouts
from lsr_lightning.hierarchy.agent import TransferAgent
from lsr_lightning.hierarchy.skill_rollout import SkillRollout
from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.navigation import EPISODE_STEPS, NavigationTask

_EPISODE_COUNT = 32


@dataclass
class NavigationResult:
    metrics: dict[str, float]
    idle_metrics: dict[str, float]  # of a robot that stays at its initial position
    course: NavigationTask
    xy: Array  # [episodes, time + 1, 2]; a finished episode repeats its last position
    skills: Array  # [episodes, time]: the controller's action at each step
    num_actions: int


class _Episodes(NamedTuple):
    rollout: SkillRollout  # in its final state
    xy: Array  # [episodes, time + 1, 2]
    skills: Array  # [episodes, time]
    mean_return: float


class NavigationEvaluator:
    """Caches `random_return` and `best_return`, which depend only on the frozen skills.

    A return is the negative straight-line distance that remains, summed over `EPISODE_STEPS` steps.
    """

    def __init__(self, agent: TransferAgent, threads: int = 1) -> None:
        self.agent = agent
        self.course = agent.course
        self.threads = threads

    def __call__(self) -> NavigationResult:
        episodes = self._run_episodes(self._select_greedy_skills)
        rollout = episodes.rollout
        metrics = {
            "success": float(rollout.solved.mean()),
            "episode_steps": float(np.where(rollout.solved, rollout.step_count, EPISODE_STEPS).mean()),
            "scaled_return": self._scale_return(episodes.mean_return),
            "flipped": float(rollout.failed.mean()),
        }
        idle_metrics = self._compute_idle_metrics(episodes.xy[:, 0])
        return NavigationResult(
            metrics, idle_metrics, self.course, episodes.xy, episodes.skills, self.agent.num_actions
        )

    @cached_property
    def random_return(self) -> float:
        """The mean return of a uniformly random controller."""
        rng = np.random.default_rng(0)
        return self._run_episodes(lambda _: rng.integers(self.agent.num_actions, size=_EPISODE_COUNT)).mean_return

    @cached_property
    def best_return(self) -> float:
        """The return of a point that follows the shortest route at the speed of the fastest skill."""
        corners = np.concatenate([np.zeros((1, 2)), self.course.route])
        corner_distances = np.linalg.norm(np.diff(corners, axis=0, prepend=corners[:1]), axis=1).cumsum()
        distances = self._measure_max_skill_speed() * np.arange(1, EPISODE_STEPS + 1)
        xy = np.stack([np.interp(distances, corner_distances, coordinate) for coordinate in corners.T], axis=1)
        goal_index = np.array(0)
        goal_indices = []
        for position in xy:
            goal_index = self.course.update_goal_index(position, goal_index)
            goal_indices.append(goal_index)
        return -self.course.compute_remaining_distance(xy, np.array(goal_indices)).sum()

    def _measure_max_skill_speed(self) -> float:
        """Returns the displacement per step of the fastest skill."""
        task = self.agent.task
        initial_states = task.get_skill_eval_states()
        steps = self.agent.config.limit_eval_steps(task.skill_eval_steps)
        paths = collect_skill_rollouts(self.agent, initial_states, steps, self.threads)
        displacement = paths[:, :, -1, :2] - paths[:, :, 0, :2]
        return np.linalg.norm(displacement, axis=-1).mean(0).max() / steps

    def _scale_return(self, mean_return: float) -> float:
        """Maps `random_return` to 0 and `best_return` to 1."""
        return_range = self.best_return - self.random_return
        return float((mean_return - self.random_return) / return_range) if return_range > 0 else 0.0

    def _compute_idle_metrics(self, xy: Array) -> dict[str, float]:
        """Returns the metrics of robots that stay at `xy` [episodes, 2], and reach at most one goal per step."""
        goal_index = np.zeros(len(xy), np.int64)
        for _ in self.course.goals:
            goal_index = self.course.update_goal_index(xy, goal_index)
        solved = goal_index == len(self.course.goals)
        mean_return = -self.course.compute_remaining_distance(xy, goal_index).mean() * EPISODE_STEPS
        return {
            "success": float(solved.mean()),
            "episode_steps": float(np.where(solved, goal_index, EPISODE_STEPS).mean()),
            "scaled_return": self._scale_return(mean_return),
            "flipped": 0.0,
        }

    def _select_greedy_skills(self, rollout: SkillRollout) -> Array:
        last_goal_index = len(self.course.goals) - 1  # the index of a solved episode is out of range
        return self.agent.choose(rollout.obs, rollout.goal_index.clip(max=last_goal_index))

    def _run_episodes(self, select_skills: Callable[[SkillRollout], Array]) -> _Episodes:
        max_steps = self.agent.config.limit_eval_steps(EPISODE_STEPS)
        rollout = SkillRollout(self.agent, _EPISODE_COUNT, max_steps, seed=0, threads=self.threads)
        xy = [rollout.xy]
        goal_indices = []
        skills = []
        while not rollout.done.all():
            z = select_skills(rollout)
            for _ in rollout.execute_skills(z):
                xy.append(rollout.xy)
                goal_indices.append(rollout.goal_index)
                skills.append(z)
        distances = self.course.compute_remaining_distance(np.array(xy[1:]), np.array(goal_indices)).mean(axis=1)
        # If all episodes end early, the last distance counts for the remaining steps.
        mean_return = -distances.sum() - distances[-1] * (EPISODE_STEPS - len(distances))
        return _Episodes(rollout, np.stack(xy, axis=1), np.stack(skills, axis=1), mean_return)
