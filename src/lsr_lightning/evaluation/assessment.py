"""Detects runs that learned nothing, by comparison with a policy that takes the task's `idle_action`."""

import math
from dataclasses import dataclass, field

import numpy as np

from lsr_lightning.config.schema import TrainConfig
from lsr_lightning.evaluation.evaluator import EvaluationResult
from lsr_lightning.evaluation.navigation import NavigationResult
from lsr_lightning.evaluation.task_evaluation import IdleAgent, TaskEvaluationResult, evaluate_agent
from lsr_lightning.game.agent import Agent
from lsr_lightning.game.inputs import uses_env_goals
from lsr_lightning.hierarchy.agent import TransferAgent
from lsr_lightning.tasks.contract import Task
from lsr_lightning.tasks.gymnasium.task import GymTask

_MIN_SUCCESS = 0.5
_MAX_BODY_CONTACT = 0.2
_MAX_LISTED_ENTRIES = 4


@dataclass
class Assessment:
    idle_metrics: dict[str, float] = field(default_factory=dict)  # of the idle policy
    findings: list[str] = field(default_factory=list)  # warnings for the user
    has_static_skills: bool = False
    has_untrained_player: bool = False


def assess_run(
    agent: Agent | TransferAgent, result: EvaluationResult | None, history: list[dict[str, float]], threads: int
) -> Assessment:
    """`result` is the last evaluation, or None with `eval=false`. `history` holds the records of metrics.jsonl."""
    assessment = Assessment()
    if isinstance(result, NavigationResult):
        assessment.idle_metrics = result.idle_metrics
        assessment.findings += _assess_success(result.metrics, result.idle_metrics)
    if isinstance(agent, TransferAgent):
        return assessment

    if isinstance(result, TaskEvaluationResult):
        assessment = _compare_with_idle_agent(agent, result, threads)
        assessment.findings += _assess_recovery(result.metrics, history)
    for player in agent.config.players:
        assessment.findings += _assess_critic(agent, player, history)
    assessment.findings += assess_reset_only_entries(agent.task, agent.config)
    return assessment


def assess_reset_only_entries(task: Task, config: TrainConfig) -> list[str]:
    """Returns a finding if only resets change some observation entries, and training has no regular resets."""
    is_episodic = config.reset_every or config.oracle_resets
    if is_episodic or not isinstance(task, GymTask):
        return []
    if task.goal_space and uses_env_goals(config, task):
        return ["with one env and no copy of it, the goal changes only at a reset; set goals=FILE or module:function"]
    entries = task.list_reset_only_entries()
    if not entries:
        return []
    names = ", ".join(entries[:_MAX_LISTED_ENTRIES])
    if len(entries) > _MAX_LISTED_ENTRIES:
        names += ", ..."
    advice = "goal_conditioned=true" if "desired_goal" in names else "reset_every=N"
    return [
        f"{names} changed only at a reset. If that is a goal, each env trains on a single goal, "
        f"and evaluation samples others; set {advice}"
    ]


def _compare_with_idle_agent(agent: Agent, result: TaskEvaluationResult, threads: int) -> Assessment:
    idle_result = evaluate_agent(IdleAgent(agent), threads)
    assessment = Assessment(idle_result.metrics)
    if "success" in result.metrics:
        assessment.findings += _assess_success(result.metrics, idle_result.metrics)
    elif "return" in result.metrics:
        assessment.findings += _assess_return(result, idle_result)
    if "skill_distance" in result.metrics:
        distance = result.metrics["skill_distance"]
        min_distance = idle_result.metrics["skill_distance"] + getattr(agent.task, "unit", 1.0)
        if distance < min_distance:
            assessment.has_static_skills = True
            assessment.findings.append(f"the skills do not move: skill_distance is {distance:.2f} m")
    if result.metrics.get("body_contact", 0) > _MAX_BODY_CONTACT:
        fraction = result.metrics["body_contact"]
        assessment.findings.append(
            f"the skills touch the ground with more than the feet: body_contact is {fraction:.2f}"
        )
    return assessment


def _assess_recovery(metrics: dict[str, float], history: list[dict[str, float]]) -> list[str]:
    """Without falls, the recovery player has no data, and training did not need it."""
    falls = max((record.get("falls", 0) for record in history), default=0)
    if not falls or metrics.get("recovery_success", 1) >= _MIN_SUCCESS:
        return []
    return [
        f"getting up was not learned from {falls:,.0f} falls: recovery_success is {metrics['recovery_success']:.2f}"
    ]


def _assess_success(metrics: dict[str, float], idle_metrics: dict[str, float]) -> list[str]:
    success = metrics["success"]
    idle_success = idle_metrics["success"]
    if success >= _MIN_SUCCESS and (success > idle_success or success == 1):
        return []
    return [f"the task was not learned: success is {success:.2f}, and {idle_success:.2f} for doing nothing"]


def _assess_return(result: TaskEvaluationResult, idle_result: TaskEvaluationResult) -> list[str]:
    """The mean gain over the idle policy, from the same initial states, must exceed twice its standard error."""
    gain = result.episode_metrics["return"] - idle_result.episode_metrics["return"]
    if gain.mean() > 2 * gain.std() / math.sqrt(len(gain)):
        return []
    mean_return = result.metrics["return"]
    idle_return = idle_result.metrics["return"]
    return [f"the task was not learned: return is {mean_return:,.2f}, and {idle_return:,.2f} for doing nothing"]


def _assess_critic(agent: Agent, player: str, history: list[dict[str, float]]) -> list[str]:
    """No soft return exceeds (max reward + α · the entropy of uniform actions) / (1 - γ).

    An algorithm that does not log both `alpha` and `q` is not assessed.
    """
    keys = [f"{player}/reward_max", f"{player}/alpha", f"{player}/q"]
    rows = [[record[key] for key in keys] for record in history if record.keys() >= set(keys)]
    gamma = agent.config.get_learner_config(player).gamma
    if not rows or gamma == 1:
        return []
    max_reward, alpha, q = np.array(rows).T
    max_soft_reward = (max_reward + alpha * agent.task.action_size * math.log(2)).max()
    bound = max(0, max_soft_reward) / (1 - gamma)
    if q.max() <= bound + 1:  # an untrained critic's values are not exactly 0
        return []
    return [f"the {player} critic diverged: its mean value reached {q.max():,.0f}, and no return exceeds {bound:,.0f}"]
