import sys
from importlib.util import find_spec

import numpy as np
import pytest
from helpers import get_cli_error, make_config

import lsr_lightning
from lsr_lightning.evaluation.task_evaluation import collect_rollout
from lsr_lightning.tasks import make_task
from lsr_lightning.tasks.mujoco import door

requires_door = pytest.mark.skipif(not find_spec("metaworld"), reason="needs the metaworld package's files")


def step_tabletop(state, action, goal=(0, 2)):
    """`state` is g, m and f. Returns the next state and the reward."""
    world = make_task("tabletop").world(1)
    world.place(np.arange(1), np.array([[*state, state[4], 0, 0, *goal, -1, -1]], float))
    outcome = world.step(np.array([action], float))
    assert outcome.obs[0, 5:].tolist() == [outcome.obs[0, 4], 0, 0, *goal, -1, -1]
    assert not outcome.failed[0]
    return outcome.obs[0, :5], outcome.reward[0]


@pytest.mark.parametrize(
    ("state", "action", "expected_state"),
    [
        ([0, 0, 2.5, 0, -1], [3, -0.5, 1], [0.2, -0.1, 2.5, 0, -1]),  # the action is clipped
        ([2.2, 0, 2.5, 0, -1], [-1, 1, 0.1], [2.0, 0.2, 2.3, 0.2, 0]),  # attaches, and keeps the offset
        ([2.0, 0, 2.5, 0, -1], [1, 0, 1], [2.2, 0, 2.5, 0, -1]),  # the distance counts before the move
        ([2.2, 0, 2.5, 0, 0], [1, 0, 0], [2.4, 0, 2.5, 0, -1]),  # 0 detaches
        ([0, 0, 1, 0, 0], [0, 1, 1], [0, 0.2, 1, 0.2, 0]),  # stays attached at any distance
        ([2.5, 2.7, 2.7, 2.5, 0], [1, 1, 1], [2.7, 2.8, 2.8, 2.6, 0]),  # each is clipped to the table
    ],
)
def test_tabletop_step_matches_specification(state, action, expected_state):
    np.testing.assert_allclose(step_tabletop(state, action)[0], expected_state, atol=1e-12)


@pytest.mark.parametrize(("gripper_x", "mug_x", "reward"), [(0.14, 0.14, 1), (0.15, 0.15, 0), (0.21, 0, 0)])
def test_tabletop_reward_uses_four_dimensional_norm(gripper_x, mug_x, reward):
    assert step_tabletop([gripper_x, 0, mug_x, 2, -1], [0, 0, 0])[1] == reward


def test_tabletop_episodes_start_alike_with_four_goals():
    env = lsr_lightning.make_gym_env("tabletop")
    observations = np.array([env.reset(seed=seed)[0] for seed in range(30)])
    assert (observations[:, :8] == [0, 0, 2.5, 0, -1, -1, 0, 0]).all()
    assert np.unique(observations[:, 8:10], axis=0).tolist() == [[-2.5, -1], [-2.5, 1], [0, -2], [0, 2]]


@pytest.mark.parametrize("name", ["tabletop", "door"])
def test_earl_task_has_one_robot_and_its_reset_interval(name):
    config = make_config(f"task={name} preset=fast")
    assert (config.robots, config.reset_every, config.demonstrations) == (1, 200_000, None)


@pytest.mark.parametrize("name", ["tabletop", pytest.param("door", marks=requires_door)])
def test_scripted_policy_solves_task(name):
    task = make_task(name)
    _, _, returns = collect_rollout(task, task.get_eval_initial_states()[:4], task.compute_scripted_action, 120)
    assert (returns > 0).all()


@requires_door
def test_door_initial_state_matches_earl():
    task = make_task("door")
    world = task.world(1)
    world.place(np.arange(1), task.home[None])
    goal = [0.2907, 0.7429, 0.1, 1, 0.2907, 0.7429, 0.1]
    np.testing.assert_allclose(world.observe()[0], [0.0059, 0.3997, 0.1949, 1, 0.0101, 0.4710, 0.1, *goal], atol=2e-3)
    assert "metaworld" not in sys.modules


@requires_door
def test_door_observes_handle_geom_and_resumes_exactly():
    task = make_task("door")
    world = task.world(1)
    world.place(np.arange(1), task.home[None])
    handle_position = world.batch.bind("geom_xpos")[0, world.batch.model.geom("handle").id]
    for _ in range(50):
        obs = world.step(task.compute_scripted_action(world.observe())).obs
    assert obs[0, 4] > 0.1
    np.testing.assert_allclose(obs[0, 4:7], handle_position, atol=1e-9)

    other = task.world(1)
    other.load_state_dict(world.state_dict())
    assert np.array_equal(other.observe(), obs)
    assert np.array_equal(other.step(np.ones((1, 4))).obs, world.step(np.ones((1, 4))).obs)


def test_door_names_install_command(monkeypatch, capsys):
    monkeypatch.setattr(door, "find_spec", lambda name: None)
    assert "pip install --no-deps metaworld==3.1.2" in get_cli_error(capsys, "train", "task=door")
