"""Evaluates the forward policy and the skills in separate envs, with exact physics and no resets."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from lsr_lightning.config.schema import FORWARD_PLAYER
from lsr_lightning.game.agent import Agent
from lsr_lightning.hierarchy.agent import TransferAgent
from lsr_lightning.tasks.contract import Array, Task, World, validate_outcome
from lsr_lightning.tasks.mujoco.walker_task import WalkerTask
from lsr_lightning.utils.random_state import GlobalGenerators

RECOVERY_SECONDS = 5.0
_DIRECTION_COUNT = 64  # for `skill_reach`


class RolloutState(NamedTuple):
    obs: Array  # [N, D]
    failed: Array  # [N]: by a task failure or a divergence of the simulator
    done: Array  # [N]: failed or truncated
    returns: Array  # [N]: the sum of the rewards up to this step
    info: dict[str, Array]  # the result of `World.get_step_info`, which is valid until the next step


StepCallback = Callable[[RolloutState], None]


@dataclass
class TaskEvaluationResult:
    metrics: dict[str, float]
    episode_metrics: dict[str, Array]  # of the forward policy, with one value for each initial state
    skill_paths: Array | None  # [initial states, skills, time, 2], in the frame of each initial state


class IdleAgent:
    """Has the players of `agent`, but always takes the task's `idle_action`."""

    def __init__(self, agent: Agent) -> None:
        self.config = agent.config
        self.task = agent.task
        self.policies = agent.policies
        self.num_skills = min(1, agent.num_skills)

    def act(self, obs: Array) -> Array:
        return np.tile(self.task.idle_action, (len(obs), 1))

    def skill(self, z: Array, obs: Array, start: Array) -> Array:
        return self.act(obs)

    def recover(self, obs: Array) -> Array:
        return self.act(obs)


SkillAgent = Agent | IdleAgent | TransferAgent


def evaluate_agent(agent: Agent | IdleAgent, threads: int = 1) -> TaskEvaluationResult:
    """Evaluates the forward player, the reset player's skills and the recovery player. Others have no metrics."""
    episode_metrics = _evaluate_forward_policy(agent, threads) if FORWARD_PLAYER in agent.policies else {}
    metrics = {name: float(values.mean()) for name, values in episode_metrics.items()}
    skill_metrics, skill_paths = _evaluate_skills(agent, threads)
    if agent.config.recovery:
        skill_metrics["recovery_success"] = _evaluate_recovery(agent, threads)
    return TaskEvaluationResult(metrics | skill_metrics, episode_metrics, skill_paths)


def _evaluate_forward_policy(agent: Agent | IdleAgent, threads: int) -> dict[str, Array]:
    task = agent.task
    with GlobalGenerators(0):
        initial_states = task.get_eval_initial_states()
    steps = agent.config.limit_eval_steps(task.trial_steps)
    has_reached_goal = np.zeros(len(initial_states), bool)

    def record_success(state: RolloutState) -> None:
        if task.goal_space:
            has_reached_goal[:] |= task.is_goal_reached(state.obs, state.info)

    observations, failed, returns = collect_rollout(task, initial_states, agent.act, steps, threads, record_success)
    episode_metrics = dict(task.score(observations[:, -1], failed))
    if task.goal_space:
        episode_metrics["success"] = has_reached_goal
    if task.reports_return:
        episode_metrics["return"] = returns
    return episode_metrics


def _evaluate_skills(agent: Agent | IdleAgent, threads: int) -> tuple[dict[str, float], Array | None]:
    """Returns the metrics, and `TaskEvaluationResult.skill_paths`."""
    task = agent.task
    initial_states = task.get_skill_eval_states() if agent.num_skills else None
    if initial_states is None:
        return {}, None
    body_contacts = []

    def record_contacts(state: RolloutState) -> None:
        if isinstance(task, WalkerTask) and task.stance:
            body_contacts.append(state.info["body_contact"][:, 0] | state.failed)  # a fallen robot stays down

    steps = agent.config.limit_eval_steps(task.skill_eval_steps)
    paths = torch.from_numpy(collect_skill_rollouts(agent, initial_states, steps, threads, record_contacts))
    metrics_by_state = [compute_skill_metrics(xy) for xy in task.position(paths).numpy()]
    origin_metrics = metrics_by_state[0]
    metrics = {name: float(np.mean([values[name] for values in metrics_by_state])) for name in origin_metrics}
    metrics["origin_skill_distance"] = float(origin_metrics["skill_distance"])
    metrics["origin_skill_reach"] = float(origin_metrics["skill_reach"])
    if body_contacts:
        metrics["body_contact"] = float(np.mean(body_contacts))
    relative_paths = task.transform_to_start_frame(paths, paths[:, :, :1])
    return metrics, task.position(relative_paths).numpy()


def _evaluate_recovery(agent: Agent | IdleAgent, threads: int) -> float:
    """Returns the fraction of the task's fixed falls after which the robot stands within `RECOVERY_SECONDS`."""
    task = agent.task
    assert isinstance(task, WalkerTask)
    obs = task.fallen_states
    is_fallen = np.ones(len(obs), bool)
    with closing(task.world(len(obs), threads)) as world:
        world.place(np.arange(len(obs)), obs)
        is_active = is_fallen.copy()
        for _ in range(agent.config.limit_eval_steps(round(RECOVERY_SECONDS / task.period))):
            outcome = world.step(agent.recover(obs), np.flatnonzero(is_active))
            obs = outcome.obs
            is_active &= ~outcome.broken
            is_fallen &= ~(is_active & task.is_standing(torch.from_numpy(obs)).numpy())
            is_active &= is_fallen
    return float(1 - is_fallen.mean())


def collect_skill_rollouts(
    agent: SkillAgent, initial_states: Array, steps: int, threads: int, on_step: StepCallback = lambda _: None
) -> Array:
    """Runs each skill for `steps` steps from `initial_states` [N, D]. Returns [N, skills, steps + 1, D]."""
    num_skills = agent.num_skills
    start = initial_states.repeat(num_skills, axis=0)
    z = np.tile(np.arange(num_skills), len(initial_states))
    policy = partial(agent.skill, z, start=start)
    observations, _, _ = collect_rollout(agent.task, start, policy, steps, threads, on_step)
    return observations.reshape(len(initial_states), num_skills, *observations.shape[1:])


def collect_rollout(
    task: Task,
    initial_states: Array,
    policy: Callable[[Array], Array],
    steps: int,
    threads: int = 1,
    on_step: StepCallback = lambda _: None,
) -> tuple[Array, Array, Array]:
    """Runs `policy` from `initial_states` [N, D]. Returns observations [N, steps + 1, D], failed [N], returns [N]."""
    num_envs = len(initial_states)
    with GlobalGenerators(0), closing(task.world(num_envs, threads)) as world:
        world.seed(0)
        world.place(np.arange(num_envs), initial_states)
        initial_obs = world.observe()
        states = []
        for state in iter_rollout_steps(world, policy, steps):
            on_step(state)
            states.append(state)
    observations = np.stack([initial_obs, *(state.obs for state in states)], axis=1)
    return observations, states[-1].failed, states[-1].returns


def iter_rollout_steps(world: World, policy: Callable[[Array], Array], steps: int) -> Iterator[RolloutState]:
    """Yields the state after each step. An env that is done is not stepped, and keeps its last valid observation."""
    obs = world.observe()
    num_envs, observation_size = obs.shape
    failed = np.zeros(num_envs, bool)
    done = np.zeros(num_envs, bool)
    returns = np.zeros(num_envs)
    for _ in range(steps):
        outcome = world.step(policy(obs), np.flatnonzero(~done))
        outcome = validate_outcome(outcome, num_envs, observation_size, type(world).__name__)
        obs = np.where((done | outcome.broken)[:, None], obs, outcome.obs)
        returns = returns + np.where(done, 0, outcome.reward)
        failed = failed | (~done & (outcome.failed | outcome.broken))
        done = done | failed | outcome.truncated
        yield RolloutState(obs, failed, done, returns, world.get_step_info())


def compute_skill_metrics(xy: Array) -> dict[str, float]:
    """`xy` [skills, time, 2] holds the positions of all skills from one initial state."""
    displacement = xy[:, -1] - xy[:, 0]
    angles = np.linspace(0, 2 * np.pi, _DIRECTION_COUNT, endpoint=False)
    projections = displacement @ np.stack([np.cos(angles), np.sin(angles)])  # [skills, directions]
    visited_cells = np.unique(np.floor(xy.reshape(-1, 2)), axis=0)
    return {
        "skill_distance": np.linalg.norm(displacement, axis=1).mean(),
        "skill_reach": projections.max(axis=0).min(),  # of the best skill, in the worst direction
        "coverage": len(visited_cells),
    }
