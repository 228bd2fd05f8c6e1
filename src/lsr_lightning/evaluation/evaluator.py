"""Selects the evaluation for the type of an agent."""

from collections.abc import Callable
from functools import partial

from lsr_lightning.evaluation.navigation import NavigationEvaluator, NavigationResult
from lsr_lightning.evaluation.task_evaluation import TaskEvaluationResult, evaluate_agent
from lsr_lightning.game.agent import Agent
from lsr_lightning.hierarchy.agent import TransferAgent

EvaluationResult = TaskEvaluationResult | NavigationResult


def make_evaluator(agent: Agent | TransferAgent, threads: int) -> Callable[[], EvaluationResult]:
    """Returns a function that evaluates `agent` with the weights that it has at the time of the call."""
    if isinstance(agent, TransferAgent):
        return NavigationEvaluator(agent, threads)
    return partial(evaluate_agent, agent, threads)
