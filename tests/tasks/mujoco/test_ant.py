import gymnasium
import mujoco
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lsr_lightning.tasks.mujoco.ant import Ant

ANT = Ant()


def make_simulator(*states):
    simulator = ANT.world(len(states))
    simulator.place(np.arange(len(states)), np.array(states))
    return simulator


def make_rolled_state(roll):
    """Returns the home state, airborne and rotated by `roll` about the x axis."""
    obs = ANT.home.copy()
    obs[2] = 1.5
    obs[3:7] = [np.cos(roll / 2), np.sin(roll / 2), 0, 0]
    return obs


def transform_state(obs, x, y, yaw):
    """Rotates `obs` about the z axis with MuJoCo's quaternion functions, then translates it."""
    rotation = np.array([np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)])
    result = obs.copy()
    mujoco.mju_rotVecQuat(result[:3], obs[:3], rotation)
    mujoco.mju_mulQuat(result[3:7], rotation, obs[3:7])
    mujoco.mju_rotVecQuat(result[15:18], obs[15:18], rotation)
    result[:2] += [x, y]
    return result


def sample_random_state(step_count):
    simulator = make_simulator(ANT.home)
    for action in np.random.default_rng(0).uniform(-1, 1, (step_count, 1, 8)):
        outcome = simulator.step(action)
    return outcome.obs[0]


def test_ant_trajectory_matches_gymnasium():
    options = {"exclude_current_positions_from_observation": False, "include_cfrc_ext_in_observation": False}
    reference_env = gymnasium.make("Ant-v5", **options).unwrapped
    reference_env.model.actuator_gear[:, 0] = 30
    reference_env.data.qpos[:] = ANT.home[:15]
    simulator = make_simulator(ANT.home)
    for action in np.random.default_rng(0).uniform(-1, 1, (200, 8)):
        np.testing.assert_allclose(simulator.step(action[None]).obs[0], reference_env.step(action)[0], atol=1e-9)


def test_ant_reward_penalizes_distance_and_flip():
    state_at_unit_distance = ANT.make_rest_states(np.array([[0.6, 0.8]]), np.zeros(1))[0]
    state_at_unit_distance[2] = 1.5
    # The up vector has z = cos(roll): -0.74 and -0.86.
    simulator = make_simulator(state_at_unit_distance, make_rolled_state(2.4), make_rolled_state(2.6))
    outcome = simulator.step(np.zeros((3, 8)))
    assert outcome.failed.tolist() == [False, False, True]
    assert outcome.reward == pytest.approx([5 / np.e - 1, 5, 5 - 300], abs=0.01)


@given(st.floats(-50, 50), st.floats(-50, 50), st.floats(-7, 7))
def test_transform_to_start_frame_inverts_start_pose(x, y, yaw):
    expected = sample_random_state(20)
    obs = torch.tensor(transform_state(expected, x, y, yaw))
    start = torch.tensor(transform_state(ANT.home, x, y, yaw))
    np.testing.assert_allclose(ANT.transform_to_start_frame(obs, start), expected, atol=1e-9)


def test_ant_features_give_origin_in_heading_frame():
    # At (3, 0) and facing +y, the robot has the origin 3 m to its left.
    obs = torch.tensor(ANT.make_rest_states(np.array([[3.0, 0]]), np.array([np.pi / 2]))[0])
    expected = [0, np.log(4), 0, 1, 0, 0, 0, 0, 0, 1]
    assert ANT.features(obs)[:10].tolist() == pytest.approx(expected, abs=1e-6)


def test_ant_eval_initial_states_are_fixed_and_cover_all_quadrants():
    states = ANT.get_eval_initial_states()
    radius = np.hypot(states[:, 0], states[:, 1])
    assert len(states) == 32
    assert 2 <= radius.min() < radius.max() <= 6
    assert len(np.unique(np.sign(states[:, [0, 1, 6]]), axis=0)) == 8  # the signs of x, y and yaw
    np.testing.assert_array_equal(states, Ant().get_eval_initial_states())
