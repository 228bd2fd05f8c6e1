"""Joint control, falls, costs and disturbances, compared with plain MuJoCo on the example quadruped."""

import re
from importlib.resources import files
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch
from helpers import EXAMPLES, assert_nested_equal, get_cli_error, make_config, write_task_file

from lsr_lightning.game.agent_builder import build_task
from lsr_lightning.tasks import make_task
from lsr_lightning.tasks.mujoco.joint_control import compute_torque_limits

QUADRUPED = (EXAMPLES / "quadruped.xml").read_text()
SERVO_QUADRUPED = QUADRUPED.replace(
    '<motor ctrlrange="-25 25"/>', '<position kp="100" forcerange="-25 25" inheritrange="1"/>'
).replace("<motor ", "<position ")
GEARED_QUADRUPED = QUADRUPED.replace('<motor ctrlrange="-25 25"/>', '<motor ctrlrange="-1 1" gear="-25"/>')
CONTROL = f"control: {{kp: 60, kd: 0.7, scale: 0.4, center: {[0, 0.8, -1.6] * 4}}}\n"
HOME_ANGLES = np.tile([0, 0.8, -1.6], 4)


def make_walker(lines="", model=QUADRUPED):
    return make_task(write_task_file(model, CONTROL + lines))


def place_home(world, task):
    num_envs = len(world.observe())
    world.place(np.arange(num_envs), np.tile(task.home, (num_envs, 1)))
    return world


@pytest.mark.parametrize("model_xml", [QUADRUPED, SERVO_QUADRUPED, GEARED_QUADRUPED], ids=["motor", "servo", "gear"])
def test_joint_targets_equal_pd_torques_within_force_limits(model_xml):
    task = make_walker(model=model_xml)
    world = place_home(task.world(1), task)
    model = mujoco.MjModel.from_xml_string(QUADRUPED)
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    max_torque = 0
    for target in HOME_ANGLES + np.random.default_rng(0).uniform(-0.4, 0.4, (6, 12)):
        for _ in range(20):
            data.ctrl = 60 * (target - data.qpos[7:]) - 0.7 * data.qvel[6:]  # MuJoCo clips it to ±25
            max_torque = max(max_torque, np.abs(data.ctrl).max())
            mujoco.mj_step(model, data)
        np.testing.assert_allclose(world.step(target[None]).obs[0], np.r_[data.qpos, data.qvel, target], atol=1e-6)
    assert max_torque > 25
    np.testing.assert_allclose(task.action_range, [HOME_ANGLES - 0.4, HOME_ANGLES + 0.4], atol=1e-6)


def test_default_gain_is_weight_times_height_and_roll_joints_move_less():
    task = make_task(write_task_file(SERVO_QUADRUPED))
    control = task.options.control
    assert control.kp == pytest.approx([11 * 9.81 * 0.3] * 12, rel=0.01)
    assert 0.2 <= control.scale[1] <= 0.7
    assert control.scale == pytest.approx([0.6 * control.scale[1], control.scale[1], control.scale[1]] * 4)
    world = place_home(task.world(1), task)
    obs = np.mean([world.step(task.idle_action[None]).obs[0] for _ in range(60)], axis=0)
    np.testing.assert_allclose(obs[7:19], HOME_ANGLES, atol=0.05)  # with the home pose as target, the knees sag more
    assert make_task("robot/task.yaml", spec=task.to_spec()).options.control == control


def test_stable_robot_keeps_its_servos_and_their_range():
    task = make_task(str(EXAMPLES / "hexapod.yaml"))
    assert (task.options.control.kp, task.options.control.kd) == ([40] * 12, [0] * 12)
    np.testing.assert_allclose(task.action_range[:, :2], np.radians([[-35, -35], [35, 30]]), atol=1e-6)


def test_ctrl_type_keeps_torques_as_actions():
    task = make_task(write_task_file(QUADRUPED, "control: {type: ctrl}"))
    assert task.action_range.tolist() == [[-25] * 12, [25] * 12]


def test_standing_height_excludes_initial_drop():
    task = make_walker(model=QUADRUPED.replace('qpos="0 0 0.3 ', 'qpos="0 0 0.6 '))
    assert task.standing_height == pytest.approx(0.4 * np.cos(0.8) + 0.022)
    assert [task.model.geom(index).name[-4:] for index in task.stance.feet] == ["foot"] * 4


def test_heights_are_measured_from_raised_floor():
    model = QUADRUPED.replace('type="plane"', 'type="plane" pos="0 0 1"').replace('qpos="0 0 0.3 ', 'qpos="0 0 1.3 ')
    task = make_walker(model=model)
    obs = torch.tensor(np.array([make_state(task, height=height) for height in (1.22, 1.2)]))
    assert task.is_standing(obs).tolist() == [True, False]


def test_feet_are_found_when_default_pose_violates_joint_limits():
    task = make_task(write_task_file(files("gymnasium").joinpath("envs/mujoco/assets/ant.xml").read_text()))
    assert ["ankle" in task.model.geom(index).name for index in task.stance.feet] == [True] * 4


def test_joint_force_range_limits_torque():
    task = make_walker(model=QUADRUPED.replace('<joint axis="0 1 0"', '<joint actuatorfrcrange="-9 9" axis="0 1 0"'))
    assert compute_torque_limits(task.model).tolist() == [[-9, 9]] * 12


def test_true_reward_has_one_penalty_for_each_fall():
    task = make_walker("reward: {distance: 1, failure: 100}")
    world = task.world(1)
    obs = make_state(task, roll=55, height=2)
    obs[22] = 5  # the roll rate
    world.place(np.arange(1), obs[None])
    assert [world.step(HOME_ANGLES[None]).reward[0] for _ in range(2)] == pytest.approx([-100, 0], abs=0.1)


def make_state(task, roll=0.0, height=0.3):
    obs = task.home.copy()
    obs[2:7] = [height, np.cos(np.radians(roll / 2)), np.sin(np.radians(roll / 2)), 0, 0]
    return obs


def test_fall_and_standing_thresholds():
    task = make_walker("fall: {tilt: 40, height: 0.5}")
    cases = [(25, 0.22), (27, 0.22), (0, 0.2), (39, 0.16), (41, 0.3), (0, 0.14)]
    obs = np.array([make_state(task, *case) for case in cases])
    assert task.is_standing(torch.tensor(obs)).tolist() == [True, False, False, False, False, False]
    assert task.failed(obs).tolist() == [False, False, False, False, True, True]


def test_contact_of_named_body_is_fall_and_body_contact():
    task = make_walker("fall: {tilt: 180, contacts: torso}")
    world = task.world(2)
    world.place(np.arange(2), np.array([task.home, make_state(task, 180, 0.066)]))
    for _ in range(4):
        outcome = world.step(np.tile(HOME_ANGLES, (2, 1)))
    assert outcome.failed.tolist() == [False, True]
    assert world.get_step_info()["body_contact"][:, 0].tolist() == [False, True]
    assert world.get_step_info()["cost"][:, 0].tolist() == [0, 1.5]


def test_costs_match_their_definitions():
    task = make_walker("costs: {torque: 2, action_rate: 3, joint_limits: 5, body_contact: 0}")
    world = task.world(1)
    obs = make_state(task, height=2)
    obs[7] = 0.9
    world.place(np.arange(1), obs[None])
    action = HOME_ANGLES + np.eye(12)[0] * 0.9
    next_obs = world.step(action[None]).obs[0]
    info = world.get_step_info()
    limit_depth = (next_obs[7] - 0.81) / 0.09
    assert 0.5 < limit_depth < 1.2
    expected = 2 * np.mean((info["actuator_force"] / 25) ** 2) + 3 * (0.9 / 0.4) ** 2 / 12 + 5 * limit_depth / 12
    assert info["cost"][0, 0] == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(next_obs[-12:], action)  # `action_rate` makes it part of the observation


def test_reward_function_gets_the_keywords_that_it_names():
    path = write_task_file(QUADRUPED, f"{CONTROL}reward: site_reward:compute")
    Path("robot/site_reward.py").write_text(
        "def compute(obs, action, next_obs, site_position, previous_action, actuator_force):\n"
        "    assert actuator_force.shape == (1, 12)\n"
        "    return site_position[:, 0, 0] + 100 * previous_action[:, 0]\n"
    )
    task = build_task(make_config(f"task={path}"))
    world = place_home(task.world(1), task)
    rewards = [world.step(HOME_ANGLES[None] + 0.01 * step).reward[0] for step in (1, 2)]
    assert rewards == pytest.approx([0.2, 1.2], abs=0.02)


def test_episodes_last_fixed_seconds_at_any_control_rate():
    task = make_walker("substeps: 8")
    assert (task.period, task.trial_steps, task.skill_eval_steps) == (0.02, 500, 375)


def test_zero_recovery_action_stands_up_from_kneeling():
    task = make_walker()
    obs = make_state(task, height=0.2)[None]
    obs[0, [8, 11]] = 1.9
    world = task.world(1)
    world.place(np.arange(1), obs)
    for _ in range(30):
        obs = world.step(task.rescale_recovery_action(torch.zeros(1, 12), torch.tensor(obs).float()).numpy()).obs
    assert task.is_standing(torch.tensor(obs))
    # A foot stays below its hip if the knee's angle is twice the thigh's, and -2.7 is the knee's limit.
    np.testing.assert_allclose(task.crouch_pose[:3], [0, 1.35, -2.7], atol=0.1)


def test_fixed_falls_are_on_side_or_back():
    task = make_walker()
    up_z = task.compute_up_z(torch.tensor(task.fallen_states))
    assert len(up_z) == 32
    assert up_z.max() < 0.5
    assert up_z.min() < -0.9
    assert task.fallen_states[:, 2].max() < 0.25


def test_delay_applies_previous_action_in_some_envs():
    task = make_walker("hardware: {delay: 1}")
    world = place_home(task.make_training_world(16, 1, True), task)
    action = np.tile(HOME_ANGLES + 0.2, (16, 1))
    np.testing.assert_allclose(world.step(action).obs[:, -12:], action)
    offsets = (world.batch.ctrl - HOME_ANGLES).round(6)
    assert set(map(tuple, offsets)) == {(0,) * 12, (0.2,) * 12}


def test_randomized_parameters_span_their_ranges_only_in_training():
    task = make_walker("hardware: {mass: 0.2, friction: 0.5, gains: 0.1, noise: 1}")
    world = place_home(task.make_training_world(64, 1, True), task)
    models = [world.batch.get_model(index) for index in range(64)]
    for values, nominal, change in [
        ([model.body_subtreemass[1] for model in models], 11, 0.2),
        ([model.geom_friction[0, 0] for model in models], 0.8, 0.5),
        ([-model.actuator_biasprm[0, 1] for model in models], 60, 0.1),
    ]:
        assert [min(values) / nominal - 1, max(values) / nominal - 1] == pytest.approx([-change, change], rel=0.2)
    error = world.step(np.tile(HOME_ANGLES, (64, 1))).obs - world.simulator.observe()
    assert not error[:, :3].any()
    assert error[:, 7:19].std() == pytest.approx(0.01, rel=0.1)

    evaluation_obs = place_home(task.world(2), task).step(np.tile(HOME_ANGLES, (2, 1))).obs
    np.testing.assert_array_equal(*evaluation_obs)


def test_randomized_simulation_restores_exactly():
    task = make_walker("hardware: {noise: 1, delay: 2, mass: 0.2, friction: 0.5, gains: 0.1, push: 1, interval: 0.2}")
    actions = HOME_ANGLES + np.random.default_rng(0).uniform(-0.3, 0.3, (12, 3, 12))
    original = place_home(task.make_training_world(3, 1, False), task)
    for action in actions[:6]:
        original.step(action)
    restored = task.make_training_world(3, 1, False)
    restored.load_state_dict(original.state_dict())
    np.testing.assert_array_equal(restored.observe(), original.observe())
    for action in actions[6:]:
        np.testing.assert_equal(restored.step(action), original.step(action))
    assert_nested_equal(restored.state_dict(), original.state_dict())


def test_menagerie_model_is_found_by_name(monkeypatch):
    Path("checkout/unitree_go1").mkdir(parents=True)
    Path("checkout/unitree_go1/scene.xml").write_text(QUADRUPED)
    monkeypatch.setenv("MENAGERIE_ROOT", "checkout")
    Path("task.yaml").write_text(f"model: menagerie:unitree_go1\n{CONTROL}")
    assert make_task("task.yaml").model.site(0).name == "head"


@pytest.mark.parametrize(
    ("model", "lines", "cause"),
    [
        (QUADRUPED, "control: {kp: [1, 2]}", "control.kp has 2 values; expected 1, or 12"),
        (QUADRUPED, "control: {scale: 0}", "control.scale must be positive"),
        (QUADRUPED, "control: {type: ctrl, kp: 30}", "are for control.type=joint_position"),
        (re.sub(' range="[^"]*"', "", QUADRUPED), "control: {kp: 30}", "each on a hinge with a range"),
        (QUADRUPED, "fall: {contacts: [torzo]}", "did you mean 'torso'"),
        (QUADRUPED, "feet: [floor]", "feet must be geoms of the robot"),
        (QUADRUPED, "cost: {torque: 1}", "did you mean 'costs'"),
        (QUADRUPED, "hardware: {mass: 20}", "hardware.mass must be at most 0.9"),
        ((EXAMPLES / "arm.xml").read_text(), "goal: {elbow: 1}\nfall: {tilt: 30}", "are for a walker"),
    ],
    ids=range(9),
)
def test_invalid_option_error_names_file_and_cause(capsys, model, lines, cause):
    error = get_cli_error(capsys, "train", f"task={write_task_file(model, lines)}")
    assert "robot/task.yaml" in error
    assert cause in error


@pytest.mark.parametrize(("obstacle", "relocate"), [("", 0.4), ('<geom type="box" size="1 1 1" pos="5 0 0"/>', 0)])
def test_relocation_is_default_only_on_flat_ground(obstacle, relocate):
    model = (EXAMPLES / "quadruped.xml").read_text().replace("<worldbody>", f"<worldbody>{obstacle}", 1)
    assert make_config(f"task={write_task_file(model)}").forward.relocate == relocate
