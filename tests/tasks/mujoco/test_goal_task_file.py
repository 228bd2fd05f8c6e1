import json
from pathlib import Path

import numpy as np
import pytest
from helpers import EXAMPLES, get_cli_error, make_game, write_task_file

import lsr_lightning
from lsr_lightning.runs.deployment import write_deployment_file
from lsr_lightning.tasks import make_task

PUSHER = (EXAMPLES / "pusher.xml").read_text()
ENV_INDEX = np.arange(1)


def compute_fingertip(shoulder, elbow):
    tip = 0.3 * np.exp(1j * shoulder) + 0.3 * np.exp(1j * (shoulder + elbow)) - 0.36j
    return [tip.real, tip.imag, 0.022]


def test_site_goal_observes_current_position_and_pays_within_tolerance():
    goal = compute_fingertip(0.6, 2.4)[:2]
    task = make_task(write_task_file(PUSHER, f"goal: {{fingertip: [{goal[0]}, {goal[1]}]}}\ntolerance: 0.02"))
    world = task.world(1)
    world.place(ENV_INDEX, task.draw_starts(1, np.random.default_rng(0)))
    rewards = []
    for _ in range(8):
        outcome = world.step(np.array([[1.0, 0.0]]))
        fingertip = compute_fingertip(*outcome.obs[0, :2])
        np.testing.assert_allclose(outcome.obs[0, -7:], [*fingertip, *fingertip[:2], *goal], atol=1e-9)
        rewards.append(outcome.reward[0])
        assert rewards[-1] == (np.linalg.norm(np.subtract(fingertip[:2], goal)) <= 0.02)
    assert set(rewards) == {0, 1}


def test_starts_and_goals_fill_their_ranges_and_are_unsolved():
    task = make_task(str(EXAMPLES / "pusher.yaml"))
    states = task.draw_starts(500, np.random.default_rng(0))
    cube, achieved, desired = states[:, 2:4], states[:, -4:-2], states[:, -2:]
    assert np.array_equal(cube, achieved)
    np.testing.assert_allclose([cube.min(0), cube.max(0)], [[-0.08] * 2, [0.08] * 2], atol=0.003)
    np.testing.assert_allclose([desired.min(0), desired.max(0)], [[-0.09] * 2, [0.09] * 2], atol=0.003)
    assert np.linalg.norm(achieved - desired, axis=1).min() > 0.03


def test_start_range_replaces_sampling_of_fixed_goal():
    task = make_task(write_task_file(PUSHER, "goal: {elbow: 1}\nstart: {shoulder: {low: 0, high: 0.2}}"))
    states = task.get_eval_initial_states()
    assert task.goal_space is None
    assert (states[:, 1] == 2.4).all()
    assert 0 <= states[:, 0].min() < 0.05 < 0.15 < states[:, 0].max() <= 0.2


@pytest.mark.parametrize("goal", ["{elbow: 1}", "{cube: [0.1, 0.1]}"])
def test_leaving_workspace_is_intervention(goal):
    workspace = "workspace: {fingertip: {low: [-0.04, -1], high: [0.04, 1]}}"
    path = write_task_file(PUSHER, f"goal: {goal}\n{workspace}")
    game = make_game(f"task={path} robots=1 collect=200")
    game.training_step()
    rows = game.replays["reset"].data
    fingertip_x = compute_fingertip(*rows["next_obs"][:, :2].numpy().T)[0]
    assert rows["failed"].tolist() == (np.abs(fingertip_x) > 0.04).tolist()
    assert game.intervention_count >= rows["failed"].sum() > 0


def test_deployment_file_describes_goal():
    game = make_game(f"task={EXAMPLES / 'pusher.yaml'}")
    (path,) = write_deployment_file(game.agent, Path())
    description = json.loads(path.read_text())
    assert description["observation"] == ["qpos", "qvel", "site_xpos", "achieved_goal", "desired_goal"]
    assert description["goal"] == [{"field": "qpos", "indices": [2, 3]}]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("goal: {fingertp: [0, 0]}", "did you mean 'fingertip'"),
        ("goal: {fingertip: 1}", "a site or a body takes [x, y] or [x, y, z]"),
        ("goal: {world: [0, 0]}", "no joint moves it"),
        ("goal: {elbow: {min: 1, max: 2}}", "has the keys min, max; expected low and high"),
        ("goal: {elbow: {low: 2, high: 1}}", "none may be larger"),
        ("goal: {elbow: {low: 1, high: 90}}", "goal.elbow=90 is outside its range"),
        ("goal: {cube: [0, 0]}", "at the goal already"),
        ("goal: {cube: [0.1, 0]}\nreward: {progress: 1}", "has a sparse reward"),
        ("goal: {cube: [0, 0.2]}\nworkspace: {cube: {low: [-1, -1], high: [1, 0.1]}}", "outside workspace.cube"),
        ("goal: {elbow: 1}\nstart: {fingertip: [0, 0]}", "start takes joints"),
        ("goal: {elbow: 1}\nworkspace: {cube: {low: [1, 1], high: [2, 2]}}", "around its home, [0.0, 0.0]"),
    ],
)
def test_invalid_region_is_rejected(capsys, lines, message):
    assert message in get_cli_error(capsys, "train", f"task={write_task_file(PUSHER, lines)}")


@pytest.mark.slow
@pytest.mark.parametrize("settings", ["{}", "{rewards.task.term: progress}"])
def test_arm_learns_to_reach_random_goals(settings):
    lines = f"goal: {{fingertip: {{low: [-0.1, -0.1], high: [0.1, 0.1]}}}}\ntolerance: 0.03\nsettings: {settings}"
    run = lsr_lightning.train(task=write_task_file(PUSHER, lines), steps=16_000, tracking=False)
    assert run.result["success"] >= 0.9
