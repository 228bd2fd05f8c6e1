import mujoco
import numpy as np
import pytest
import torch
from helpers import make_game

from lsr_lightning.evaluation.task_evaluation import collect_rollout
from lsr_lightning.tasks.mujoco.dclaw import GOAL, DClaw, compute_fingertip_positions, make_observations
from lsr_lightning.tasks.mujoco.simulator import SimulatorStep

DCLAW = DClaw()
HOME_JOINT_ANGLES = np.tile([0, -np.pi / 3, np.pi / 3], 3)


def get_simulated_fingertips(angles):
    model = DCLAW.spec().compile()
    data = mujoco.MjData(model)
    data.qpos[:9] = angles
    mujoco.mj_forward(model, data)
    return data.site_xpos.copy()


def make_simulator(obs):
    simulator = DCLAW.world(1)
    simulator.place(np.arange(1), obs)
    return simulator


def test_dclaw_model_matches_published_dimensions():
    expected_home_positions = [(0.0704, 0.1044, 0.0541), (0.0705, -0.1050, 0.0544), (-0.1109, -0.0004, 0.0543)]
    np.testing.assert_allclose(get_simulated_fingertips(HOME_JOINT_ANGLES), expected_home_positions, atol=1e-4)
    np.testing.assert_allclose(get_simulated_fingertips(np.zeros(9))[:, 2], 0.020, atol=5e-4)
    assert DCLAW.spec().compile().body("object").mass[0] == pytest.approx(0.3107, abs=1e-4)


def test_fingertip_positions_match_simulator():
    for angles in np.random.default_rng(0).uniform(-1, 1, (5, 9)):
        positions = torch.stack(compute_fingertip_positions(torch.tensor(angles))).T
        np.testing.assert_allclose(positions, get_simulated_fingertips(angles), atol=1e-3)


def test_idle_policy_matches_reference_scores_and_joint_angles():
    idle_actions = np.tile(DCLAW.home_action, (15, 1))
    trajectories, failed, _ = collect_rollout(DCLAW, DCLAW.get_eval_initial_states(), lambda obs: idle_actions, 100)
    scores = DCLAW.score(trajectories[:, -1], failed)
    assert scores["pose_distance"].mean() == pytest.approx(0.744, abs=0.003)
    assert scores["position_error"].mean() == pytest.approx(0.061, abs=0.001)
    assert scores["success"].nonzero()[0].tolist() == [2]
    np.testing.assert_allclose(trajectories[0, -1, 4:7], [0, -0.993, 1.046], atol=0.005)  # gravity deflects the finger


def test_control_limits_joint_delta_and_records_last_action():
    simulator = make_simulator(DCLAW.home)
    action = np.array([[1, -0.9, -1] * 3])
    assert not simulator.observe()[0, 13:].any()
    obs = simulator.step(action).obs
    # The middle joint's target is within the limit; the other two are not.
    np.testing.assert_allclose(simulator.batch.ctrl[0], [0.15, -0.3 * np.pi, np.pi / 3 - 0.15] * 3)
    np.testing.assert_array_equal(obs[:, 13:], action)
    assert np.abs(obs[0, 4:13] - HOME_JOINT_ANGLES).max() < 0.16


def test_symmetries_commute_with_simulation():
    initial_states = make_observations([(0.03, 0.02, 0.4)])
    action = np.random.default_rng(1).uniform(-1, 1, 9) * 0.3 + np.tile([0, 0.3, -0.2], 3)
    original = collect_rollout(DCLAW, initial_states, lambda obs: action[None], 12)[0]
    assert DCLAW.separation(*torch.tensor(original[0, [0, -1]])) > 0.05  # the fingers have moved the object
    assert len(DCLAW.symmetries()) == 6
    for obs_map, action_map in DCLAW.symmetries():
        mapped_action = action[None] @ action_map
        transformed = collect_rollout(DCLAW, initial_states @ obs_map, lambda obs, a=mapped_action: a, 12)[0]
        np.testing.assert_allclose(transformed, original @ obs_map, atol=0.04)


def test_reward_at_goal_matches_formula():
    simulator = make_simulator(make_observations(GOAL))
    step = SimulatorStep(None, None, None, None, simulator.batch)
    assert DCLAW.reward(step)[0] == pytest.approx(8.52, abs=0.005)  # -2 log(0.2) - log(0.005)


def test_pose_distance_wraps_yaw():
    obs = torch.tensor(make_observations((0.03, 0.04, 0.75 * np.pi)))
    # The position error is 0.05, and the wrapped angle from 3π/4 to -π/2 is 3π/4.
    assert DCLAW.distance(obs).item() == pytest.approx(0.2 + 0.75)


def test_object_outside_workspace_causes_intervention():
    game = make_game("task=dclaw")
    simulator = game.worker.world.world
    simulator.batch.qpos[1, 9] = 0.4
    game.training_step()
    assert game.intervention_count == 1
    assert abs(simulator.observe()[1, 0]) < 0.1


def test_goal_examples_are_seeded_and_near_goal():
    examples, same_seed_examples, other_seed_examples = (
        DCLAW.goal_examples(30, np.random.default_rng(seed)) for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(examples, same_seed_examples)
    assert not np.array_equal(examples, other_seed_examples)
    assert examples.shape == (30, 22)
    assert np.hypot(examples[:, 0], examples[:, 1]).max() < 0.035
    assert np.abs(np.arctan2(examples[:, 3], examples[:, 2]) + np.pi / 2).max() < 0.15
