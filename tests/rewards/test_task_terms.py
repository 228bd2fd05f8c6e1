import math

import pytest
import torch
from helpers import make_reward_term, make_segments


def test_task_and_failure_terms_return_stored_values():
    segments = make_segments([[0, 0]] * 3, reward=[2.0, -3.0], failed=[False, True])
    assert make_reward_term("task", "preset=paper", "forward")(segments).tolist() == [[2, -3]]
    assert make_reward_term("failure")(segments).tolist() == [[0, -1]]


def test_progress_reward_matches_hand_computation():
    reward = make_reward_term("task", player="forward")(make_segments([[3, 4], [0, 2], [0, 0]]))
    assert reward[0].tolist() == pytest.approx([20 * 3 + math.exp(-2), 20 * 2 + 1])


def test_progress_sharp_option_adds_log_distance():
    overrides = "rewards.task.options.gain=10 rewards.task.options.near=0 rewards.task.options.sharp=0.3"
    reward = make_reward_term("task", overrides, "forward")(make_segments([[1, 0], [0.45, 0]]))
    assert reward.item() == pytest.approx(10 * 0.55 - 0.3 * math.log(0.5))


def test_reach_reward_targets_selected_pose():
    reward = make_reward_term("reach", "rewards.reach.options.pose=1")(make_segments([[-2, 0.5], [-2, 2.5]]))
    assert reward.item() == pytest.approx(20 * 2 + math.exp(-0.5))


def test_backward_reward_targets_initial_state():
    reward = make_reward_term("backward", "method=forward_backward")(make_segments([(0, 0), (3, 0)]))
    assert reward.item() == pytest.approx(20 * 3 + math.exp(-0.5))


def test_return_to_start_reward_falls_from_zero_to_minus_one():
    reward = make_reward_term("return_to_start", "method=lnt")(make_segments([[0, 0], [4, 0.5], [1, 0], [500, 0]]))
    assert reward[0].tolist() == pytest.approx([0, -math.tanh(1), -1])


def test_failure_risk_grows_with_tilt():
    term = make_reward_term("failure", "task=ant rewards.failure.options.risk=0.1")
    steps = make_segments([[0, 0]] * 4, failed=[False, False, True])
    half_tilt = torch.tensor([1, 1, 0.65, -1]).acos() / 2
    steps.obs = torch.zeros(1, 4, 29)
    steps.obs[0, :, 3:5] = torch.stack([half_tilt.cos(), half_tilt.sin()], -1)
    assert term(steps)[0].tolist() == pytest.approx([0, -0.05, -1.1], abs=1e-6)
