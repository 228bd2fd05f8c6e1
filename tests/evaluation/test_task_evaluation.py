import numpy as np
import pytest
from helpers import StepCounterTask, make_config

from lsr_lightning.evaluation.task_evaluation import collect_rollout, compute_skill_metrics, evaluate_agent
from lsr_lightning.game.agent_builder import build_agent

DIRECTIONS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])


def make_straight_paths(*displacements):
    """Returns positions [skills, 50, 2] that start at the center of a coverage cell."""
    return np.linspace(0, 1, 50)[None, :, None] * np.array(displacements)[:, None] + 0.5


def test_skill_metrics_match_hand_computed_values():
    metrics = compute_skill_metrics(make_straight_paths((2, 0), (0, 2), (-2, 0), (0, -2)))
    assert metrics == pytest.approx({"skill_distance": 2, "skill_reach": 2**0.5, "coverage": 9})


def test_skill_reach_is_negative_for_single_direction():
    assert compute_skill_metrics(make_straight_paths((3, 0), (5, 0)))["skill_reach"] == pytest.approx(-3)


def test_collect_rollout_freezes_failed_and_diverged_envs():
    task = StepCounterTask(termination_steps=[(0, 3)], divergence_steps=[(1, 5)])
    observations, failed, returns = collect_rollout(task, np.zeros((3, 4)), lambda obs: np.zeros((3, 2)), 8)
    assert observations[:, -1, 1].tolist() == [3, 4, 8]
    assert failed.tolist() == [True, True, False]
    assert returns.tolist() == [1 + 2 + 3, 400 + 10, 1600 + 36]


def test_score_requires_goal_distance_and_no_failure():
    final_xy = np.array([[0.0, 0], [0.6, 0.79], [0.6, 0.81]])
    assert StepCounterTask().score(final_xy, np.array([True, False, False]))["success"].tolist() == [False, True, False]


def test_evaluate_agent_matches_analytic_metrics_of_scripted_policies():
    agent = build_agent(make_config("eval_steps=null reset.skills=4"))
    agent.act = lambda obs: (-obs[:, :2]).clip(-1, 1)
    agent.skill = lambda z, obs, start: DIRECTIONS[z]
    metrics = evaluate_agent(agent).metrics
    assert metrics["success"] == 1
    # 2 m/s for 7.5 s, less 0.2 s of acceleration.
    assert metrics["skill_distance"] == pytest.approx(14.6, abs=0.01)
    assert metrics["skill_reach"] == pytest.approx(14.6 / 2**0.5, abs=0.01)


def test_origin_metrics_use_only_first_initial_state():
    agent = build_agent(make_config("eval_steps=null reset.skills=4 method=diayn"))
    agent.skill = lambda z, obs, start: DIRECTIONS[z] * ~start.any(axis=1, keepdims=True)
    metrics = evaluate_agent(agent).metrics
    assert (metrics["origin_skill_distance"], metrics["skill_distance"]) == pytest.approx((14.6, 14.6 / 3), abs=0.01)
    assert metrics["origin_skill_reach"] == pytest.approx(14.6 / 2**0.5, abs=0.01)
