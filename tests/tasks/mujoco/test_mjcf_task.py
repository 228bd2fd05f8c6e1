"""Compares the tasks of task files with plain MuJoCo, on models that use its stateful features."""

import re
from importlib.resources import files
from pathlib import Path

import mujoco
import numpy as np
import pytest
from helpers import EXAMPLES, get_cli_error, make_config, write_task_file

from lsr_lightning.cli import main
from lsr_lightning.config.schema import CourseConfig
from lsr_lightning.tasks import make_task
from lsr_lightning.tasks.mujoco.navigation import NavigationTask

MOTOR = '<motor joint="a" ctrlrange="-1 1" {}/>'
BOX = '<body pos="0 2 .3"><freejoint name="box"/><geom type="box" size=".1 .1 .1"/></body>'
FLOOR = '<geom name="floor" type="plane" size="0 0 1"/>'
TENDON = '<tendon><fixed name="t"><joint joint="a" coef="1"/></fixed></tendon>'
TENDON_MOTOR = '<motor tendon="t" ctrlrange="-1 1"/>'
INTEGRATOR = '<intvelocity joint="a" kp="50" ctrlrange="-.2 .2" actrange="-2 2"/>'
MIMIC = '<equality><joint joint1="b" joint2="a" polycoef="0 -.5 0 0 0"/></equality>'
SHELF = '<body name="shelf" mocap="true" pos="3 0 0"><geom type="box" size=".5 .5 .05"/></body>'


def make_arm_xml(actuator=None, before="", after="", sections="", flags="", key=""):
    """Returns an arm with the hinges a and b. `before` and `after` are inserted around it in <worldbody>."""
    return f"""
    <mujoco>
      <compiler angle="radian"/>
      <option timestep="0.005" integrator="implicitfast"><flag {flags}/></option>
      <worldbody>
        {before}
        <body pos="0 0 1.123456789">
          <joint name="a" axis="0 0 1" range="-2 2" damping="0.123456789" armature=".05"/>
          <geom type="capsule" fromto="0 0 0 .3 0 0" size=".03"/>
          <body name="hand" pos=".3 0 0">
            <joint name="b" axis="0 0 1" range="-2 2" damping=".1" armature=".05"/>
            <geom type="capsule" fromto="0 0 0 .2 0 0" size=".03"/>
          </body>
        </body>
        {after}
      </worldbody>
      {sections}
      <actuator>{actuator or MOTOR.format("")}</actuator>
      {f"<keyframe><key {key}/></keyframe>" if key else ""}
    </mujoco>"""


BALL = '<body pos="0 1 1"><joint name="c" type="ball" damping=".1"/><geom size=".1"/></body>'
PID_PLUGIN = '<extension><plugin plugin="mujoco.pid"><instance name="p"><config key="kp" value="4"/>'
PID_PLUGIN += '<config key="ki" value="2"/></instance></plugin></extension>'
MODELS = {
    "motor": make_arm_xml(),
    "delay": make_arm_xml(MOTOR.format('delay="0.06" nsample="32"')),
    "interpolated_delay": make_arm_xml(MOTOR.format('delay="0.033" nsample="16" interp="linear"'), key='time="7"'),
    "integrator": make_arm_xml(INTEGRATOR, key='qpos="1.5 0" qvel=".3 -1" act="1.5" ctrl=".1"'),
    "filter": make_arm_xml('<position joint="a" kp="9" timeconst=".2" ctrlrange="-1 1"/>', key='qpos="1 0" act="1"'),
    "muscle": make_arm_xml('<muscle joint="a" lengthrange="-2 2" force="3" ctrlrange="0 1"/>', key='act=".7"'),
    "two_controls": make_arm_xml('<pid joint="a" kp="5" kv=".3" ki="1" posrange="-1 1" velrange="-2 2"/>'),
    "orientation": make_arm_xml('<orientation joint="c" kp="1" ctrlrange="-1 1"/>' + MOTOR.format(""), after=BALL),
    "plugin": make_arm_xml('<plugin joint="a" instance="p" actdim="1" ctrlrange="-1 1"/>', sections=PID_PLUGIN),
    "mocap": make_arm_xml(after=SHELF + BOX, key='mpos="0 2 0" mquat=".995 .0998 0 0"'),
    "sleep": make_arm_xml(after=FLOOR + BOX, flags='sleep="enable"'),
    "equality": make_arm_xml(sections=MIMIC),
    "tendon_after_object": make_arm_xml(TENDON_MOTOR, before=FLOOR + BOX, sections=TENDON),
    "contacts": (EXAMPLES / "hexapod.xml").read_text(),
}


@pytest.mark.parametrize("name", MODELS)
def test_simulation_matches_mj_step_from_every_initial_state(name):
    task = make_task(write_task_file(MODELS[name], "" if name == "contacts" else "goal: {a: 0.5}"))
    model = mujoco.MjModel.from_xml_path("robot/model.xml")
    world = task.world(2, 2)
    rng = np.random.default_rng(0)
    low, high = task.action_range
    # The second and third resets follow 30 steps, so they must clear the previous state.
    for index, start in enumerate([task.home, task.get_eval_initial_states()[0], task.home]):
        data = mujoco.MjData(model)
        mujoco.mj_resetDataKeyframe(model, data, model.nkey - 1)
        if index == 1:
            data.qpos, data.qvel, data.act, _ = np.split(start, np.cumsum([model.nq, model.nv, model.na]))
        world.place(np.arange(2), np.tile(start, (2, 1)))
        for action in rng.uniform(low, high, (30, 2, model.nu)):
            outcome = world.step(action)
            data.ctrl = action[1]
            mujoco.mj_step(model, data, task.substeps)
            state = np.concatenate([data.qpos, data.qvel, data.act])  # a legged robot also observes its action
            np.testing.assert_allclose(outcome.obs[1, : len(state)], state, atol=1e-7)
        assert np.abs(outcome.obs[1] - start).max() > 0.01


@pytest.mark.parametrize("name", ["delay", "two_controls", "mocap"])
def test_simulation_state_restores_exactly(name):
    task = make_task(write_task_file(MODELS[name], "goal: {a: 0.5}"))
    action = np.ones((1, task.action_size))
    original = task.world(1)
    original.place(np.arange(1), task.home[None])
    original.step(action)
    restored = task.world(1)
    restored.load_state_dict(original.state_dict())
    np.testing.assert_equal(restored.step(-action), original.step(-action))


def test_sampled_start_moves_servo_setpoint_with_its_joint():
    starts = make_task(write_task_file(MODELS["integrator"], "goal: {a: 0.5}")).get_eval_initial_states()
    assert np.ptp(starts[:, 0]) > 3
    np.testing.assert_allclose(starts[:, 4], starts[:, 0])


def test_sampled_start_satisfies_equality_constraints():
    starts = make_task(write_task_file(MODELS["equality"], "goal: {a: 0.5}")).get_eval_initial_states()
    assert np.ptp(starts[:, 0]) > 3
    np.testing.assert_allclose(starts[:, 1], -0.5 * starts[:, 0], atol=1e-8)


def test_fixed_arm_after_free_object_has_fixed_base():
    path = write_task_file(MODELS["tendon_after_object"], "goal: {a: 0.5}")
    assert make_task(path).get_skill_eval_states() is None
    assert make_config(f"task={path}").reset.frame == "world"


def make_ball_xml(masks="", contacts="", flags=""):
    return f"""
    <mujoco>
      <option><flag {flags}/></option>
      <worldbody>
        <geom name="floor" type="plane" size="0 0 1" {masks}/>
        <body name="ball" pos="0 0 .2"><freejoint name="root"/><geom name="ball" size=".2" mass="1" {masks}/></body>
      </worldbody>
      <contact>{contacts}</contact>
      <actuator><motor joint="root" gear="2 0 0 0 0 0" ctrlrange="-1 1"/></actuator>
    </mujoco>"""


NO_MASKS = 'contype="0" conaffinity="0"'
PAIR = '<pair geom1="floor" geom2="ball"/>'


@pytest.mark.parametrize(
    "model",
    [
        make_ball_xml(),
        make_ball_xml(NO_MASKS, PAIR),
        make_ball_xml(contacts=PAIR + '<exclude body1="world" body2="ball"/>'),
        make_ball_xml(NO_MASKS, flags='gravity="disable"'),
    ],
    ids=["masks", "pairs", "excluded_world", "no_contacts"],
)
def test_walls_stop_robot(model):
    course = NavigationTask(CourseConfig(goals=[[0, 1]], radius=1, layout=["S#"]))
    world = course.world(make_task(write_task_file(model)), 1, 1)
    max_x = max(world.step(np.ones((1, 1))).obs[0, 0] for _ in range(100))
    assert 1.7 < max_x < 1.9  # the wall begins at x = 2, and the radius is 0.2


def test_divergence_is_reported_on_first_step_and_writes_no_log_file():
    world = make_task(write_task_file(make_arm_xml(MOTOR.format('gear="1e14"')), "goal: {a: 0.5}")).world(2)
    diverged = [world.step(np.array([[control], [0]])).broken.tolist() for control in (1, 1, 0)]
    assert diverged == [[True, False], [True, False], [False, False]]
    assert [path.name for path in Path().iterdir()] == ["robot"]


def test_floating_base_without_floor_is_rejected(capsys):
    model = re.sub('<geom [^>]*type="plane"[^>]*>', "", MODELS["contacts"])
    assert "no floor" in get_cli_error(capsys, "train", f"task={write_task_file(model)}")


def test_reward_with_only_costs_gets_default_goal_terms():
    task = make_task(write_task_file(make_arm_xml(), "goal: {a: 0.5}\nreward: {effort: 0.1}"))
    world = task.world(2)
    world.place(np.arange(2), np.array([[0.5, 0, 0, 0], [-1.5, 0, 0, 0]]))
    assert world.step(np.zeros((2, 1))).reward == pytest.approx([1, -2])


def test_reward_with_zero_goal_weights_is_rejected(capsys):
    path = write_task_file(make_arm_xml(), "goal: {a: 0.5}\nreward: {distance: 0, effort: 0.1}")
    assert "no term for the goal" in get_cli_error(capsys, "train", f"task={path}")


@pytest.mark.parametrize("name", ["muscle", pytest.param("sleep", marks=pytest.mark.slow)])
def test_check_passes_valid_model(capsys, name):
    assert main(["check", f"task={write_task_file(MODELS[name], 'goal: {a: 0.5}')}"]) == 0
    assert {line.split()[0] for line in capsys.readouterr().out.splitlines()} == {"ok"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted(files("gymnasium").joinpath("envs/mujoco/assets").iterdir()), ids=lambda p: p.stem
)
def test_check_has_no_false_positive_on_gymnasium_model(capsys, path):
    Path("task.yaml").write_text(f"model: {path}\nreward: {{function: 'faulty_envs:compute_reward'}}")
    assert main(["check", "task=task.yaml"]) == 0
    warnings = [line for line in capsys.readouterr().out.splitlines() if not line.startswith("ok")]
    assert all(line.startswith("warning  failures") and "terminated" not in line for line in warnings), warnings
