import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import EXAMPLES, assert_nested_equal, get_cli_error, load_final_state, make_config, write_task_file

import lsr_lightning
from lsr_lightning.cli import main
from lsr_lightning.game.agent_builder import build_task
from lsr_lightning.runs.loading import evaluate_source
from lsr_lightning.tasks import make_task

HEXAPOD = (EXAMPLES / "hexapod.xml").read_text()
ARM = (EXAMPLES / "arm.xml").read_text()
TETRAHEDRON_OBJ = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
ARM_WITH_MESH = ARM.replace("<worldbody>", '<asset><mesh file="base.obj"/></asset><worldbody>')


def test_fixed_base_reward_sums_terms_and_function():
    task = build_task(make_config(f"task={EXAMPLES / 'arm.yaml'}"))
    world = task.world(1)
    world.place(np.arange(1), np.array([1.5 + 4 * np.pi, 0.7, 0, 0]))  # the shoulder has no limits
    outcome = world.step(np.zeros((1, 2)))
    shoulder, elbow, *velocities = outcome.obs[0]
    distance = np.hypot(shoulder - 4 * np.pi - 1.57, elbow - 0.8)
    expected = -distance + np.exp(-((distance / 0.2) ** 2)) - 0.02 * np.abs(velocities).sum()
    assert outcome.reward[0] == pytest.approx(expected)
    final_states = np.array([[1.57, 0.99, 0, 0], [1.57, 1.01, 0, 0]])
    assert task.score(final_states, np.zeros(2, bool))["success"].tolist() == [True, False]


@pytest.mark.parametrize(
    ("lines", "task_term", "adversary_term"),
    [
        ("", "progress", "difficulty"),
        ("reward: {progress: 1}", "task", "difficulty"),
        ("reward: arm_reward:stillness", "task", "shortfall"),
    ],
)
def test_task_file_reward_selects_reward_terms(lines, task_term, adversary_term):
    rewards = make_config(f"task={write_task_file(HEXAPOD, lines)}").rewards
    assert rewards["task"].term == task_term
    assert rewards["adversary"].term == adversary_term


def test_floating_base_skills_are_invariant_to_start_pose():
    path = write_task_file(HEXAPOD, "goal: {root: [3, 1]}")
    agent = lsr_lightning.load(lsr_lightning.train(task=path, preset="smoke", steps=400, eval=False))
    task = agent.task
    actions = []
    for xy, heading in [((0, 0), 0.0), ((7, -3), 2.5)]:
        world = task.world(1)
        world.place(np.arange(1), task.make_rest_states(np.array([xy]), np.array([heading])))
        start = world.observe()
        for _ in range(5):
            world.step(np.linspace(-0.5, 0.5, 12)[None])
        actions.append(agent.skill(3, world.observe(), start))
    np.testing.assert_allclose(*actions, atol=0.02)

    # The loaded task keeps the model's control ranges and the file's goal.
    np.testing.assert_allclose(task.rescale_action(torch.ones(12))[:2], np.radians([35, 30]), atol=1e-5)
    distances = np.hypot(*(task.get_eval_initial_states()[:, :2] - [3, 1]).T)
    assert 2 <= distances.min() < distances.max() <= 6


def test_floating_base_features_are_invariant_to_home_orientation():
    upright = make_task(write_task_file(HEXAPOD))
    rotated = make_task(write_task_file(HEXAPOD.replace('name="torso"', 'name="torso" euler="170 30 0"')))
    xy = np.array([[2.0, 1]])
    heading = np.array([0.7])
    upright_obs = upright.make_rest_states(xy, heading)
    rotated_obs = rotated.make_rest_states(xy, heading)
    assert not rotated.failed(rotated_obs)[0]
    torch.testing.assert_close(rotated.features(torch.tensor(rotated_obs)), upright.features(torch.tensor(upright_obs)))


def test_run_resumes_and_evaluates_after_task_files_are_deleted():
    overrides = [f"task={write_task_file(ARM_WITH_MESH, 'goal: {elbow: 1}')}", "preset=smoke", "schedule_steps=800"]
    Path("robot/base.obj").write_text(TETRAHEDRON_OBJ)
    full_run = lsr_lightning.train(*overrides, steps=800)
    partial_run = lsr_lightning.train(*overrides, steps=440)
    shutil.rmtree("robot")
    resumed_run = lsr_lightning.resume(partial_run, steps=800)
    assert_nested_equal(load_final_state(resumed_run), load_final_state(full_run))
    assert evaluate_source("models:/task-smoke-skills/latest")["final_distance"] == full_run.result["final_distance"]


@pytest.mark.parametrize(
    ("model", "lines", "cause"),
    [
        (ARM[:-30], "", "model.xml: XML parse error"),
        (ARM_WITH_MESH, "", "base.obj"),
        (ARM.replace('ctrlrange="-1 1"', ""), "goal: {elbow: 1}", "unbounded: give actuator 0 a ctrlrange"),
        (ARM, "", "needs a goal"),
        (ARM, "goal: {elbw: 1}", "did you mean 'elbow'"),
        (ARM, "goal: {elbow: 90}", "outside its range"),
        (ARM, "goal: {elbow: [1, 2]}", "takes one value"),
        (ARM, "goal: {elbow: 1}\nreward: {distanse: 1}", "did you mean 'reward.distance'"),
        (ARM, "goal: {elbow: 1}\nsettings: {robots: 0}", "robots must be at least 1"),
        (HEXAPOD, "home: crouch", "unknown keyframe 'crouch'"),
    ],
)
def test_invalid_task_file_error_names_file_and_cause(capsys, model, lines, cause):
    error = get_cli_error(capsys, "train", f"task={write_task_file(model, lines)}")
    assert "robot/task.yaml" in error
    assert cause in error


def test_floating_base_keeps_failure_penalty_with_custom_reward():
    path = write_task_file(HEXAPOD, "reward: {distance: 1}")
    assert make_config(f"task={path}").rewards["task_failure"].weight == 80


def test_goal_within_tolerance_of_initial_states_is_rejected(capsys):
    path = write_task_file(ARM, "goal: {elbow: 0}\ntolerance: 3")
    assert "at the goal already" in get_cli_error(capsys, "train", f"task={path}")


def test_reward_module_name_collision_is_rejected(capsys):
    write_task_file(ARM, "reward: duplicate_reward:f")
    Path("robot/duplicate_reward.py").write_text("f = None")
    shutil.copytree("robot", "other")
    build_task(make_config("task=robot/task.yaml")).validate_for_training()
    assert "give one of them another name" in get_cli_error(capsys, "train", "task=other/task.yaml")


def test_missing_reward_module_is_rejected_before_run_is_created(capsys):
    path = write_task_file(ARM, "reward: absent:f")
    assert "No module named 'absent'" in get_cli_error(capsys, "train", f"task={path}")
    assert not Path("runs").exists()


def test_check_reports_diverging_model(capsys):
    model = ARM.replace('gear="4"', 'gear="1e12"')
    assert main(["check", f"task={write_task_file(model, 'goal: {elbow: 1}')}"]) == 2
    assert "blew up" in capsys.readouterr().out
