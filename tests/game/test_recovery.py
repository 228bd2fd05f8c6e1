import json

import mujoco
import numpy as np
import onnxruntime
import pytest
import run_export
import torch
from helpers import (
    EXAMPLES,
    assert_nested_equal,
    get_cli_error,
    load_final_state,
    make_config,
    make_game,
    make_segments,
    write_task_file,
)

import lsr_lightning
from lsr_lightning.evaluation.task_evaluation import evaluate_agent
from lsr_lightning.game.agent_builder import build_agent
from lsr_lightning.rewards.term import Experience
from lsr_lightning.tasks import make_task
from lsr_lightning.tasks.contract import Outcome, World

QUADRUPED = (EXAMPLES / "quadruped.xml").read_text()
CONTROL = f"control: {{scale: 0.7, center: {[0, 0.8, -1.6] * 4}}}\n"
HARDWARE = "hardware: {noise: 1, delay: 1, mass: 0.2, push: 3, interval: 0.5, onboard: true}"
RESET, FORWARD, RECOVERY = range(3)


class ScriptedWorld(World):
    """One robot, which lies on its back after the steps in `down_steps`, counted from 1, and otherwise stands."""

    def __init__(self, task, down_steps):
        self.task = task
        self.down_steps = down_steps
        self.step_count = 0
        self.reset_steps = []
        self.actions = []

    def place(self, ids, obs):
        self.reset_steps.append(self.step_count)

    def observe(self):
        obs = self.task.home.copy()
        if self.step_count in self.down_steps and self.step_count not in self.reset_steps:
            obs[3:5] = [0, 1]
            obs[8] = 2
        return obs[None]

    def step(self, action, ids=None):
        self.step_count += 1
        self.actions.append(action[0])
        return Outcome(self.observe(), np.zeros(1), self.task.failed(self.observe()), np.zeros(1, bool))

    def get_step_info(self):
        return {key: np.full((1, size), 0.25) for key, size in self.task.step_info_sizes.items()}


def play_script(down_steps, overrides=""):
    """Returns the game after 20 steps, its world, and the player of each step."""
    path = write_task_file(QUADRUPED, CONTROL)
    task = make_task(path)
    world = ScriptedWorld(task, down_steps)
    task.make_training_world = lambda *_: world
    turns = "reset.turn=4 forward.turn=4 other_players.recovery.turn=3"
    game = make_game(f"task={path} robots=1 collect=20 {turns} {overrides}", task)
    game._collect_rollout()
    players = game.worker.rollout["player"][0].tolist()
    game._store_rollout()
    return game, world, players


@pytest.mark.parametrize("overrides", ["", "rewards.adversary.term=forward_return"])
def test_recovery_takes_over_at_fall_and_hands_back_without_reset(overrides):
    game, world, players = play_script(range(2, 7), overrides)
    assert players[:16] == [RESET] * 2 + [RECOVERY] * 6 + [FORWARD] * 4 + [RESET] * 4
    assert world.reset_steps == [0]
    assert (game.get_counters()["falls"], game.intervention_count) == (1, 0)
    assert game.replays["reset"].data["failed"].tolist()[:3] == [False, True, False]
    assert game.replays["recovery"].data["failed"].tolist() == [False] * 6


def test_only_timed_out_recovery_is_intervention():
    game, world, players = play_script(range(6, 14), "recovery_timeout=0.35")
    assert players[:14] == [RESET] * 4 + [FORWARD] * 2 + [RECOVERY] * 7 + [RESET]
    assert world.reset_steps == [0, 13]
    assert (game.get_counters()["falls"], game.intervention_count) == (1, 1)


def test_without_recovery_each_fall_is_intervention():
    game, world, _ = play_script([2, 9], "recovery=false")
    assert world.reset_steps == [0, 2, 9]
    assert (game.get_counters()["falls"], game.intervention_count) == (2, 2)


@pytest.mark.parametrize("method", ["sac", "diayn", "lnt"])
def test_baselines_get_recovery_player(method):
    game, _, players = play_script(range(2, 4), f"method={method}")
    assert players[2:5] == [len(game.players) - 1] * 3
    assert players[5] != players[4]


def test_recovery_targets_are_relative_to_joint_angles():
    _, world, players = play_script(range(2, 7))
    hip_targets = np.array(world.actions)[:, 1]
    assert (np.abs(hip_targets[2:7] - 2) <= 0.5).all()
    assert (np.abs(hip_targets[np.array(players) != RECOVERY] - 0.8) <= 0.7).all()


def test_every_player_pays_costs():
    game, _, _ = play_script(range(2, 7))
    for name, player in game.players.items():
        _, metrics = player.score(game.replays[name].get_recent_steps(4))
        assert metrics["reward/costs"] == -0.25


def test_only_contact_cost_rises_quadratically_with_env_steps():
    game, _, _ = play_script([], "rewards.costs.options.ramp=40")
    term = game.players["reset"].rewards.terms["costs"]
    term.fit(Experience(game.replays, 1, torch.Generator()))
    steps = game.replays["reset"].get_recent_steps(1)
    steps.step_info[..., :2] = torch.tensor([1.5 + 0.25, 1])  # the cost of a contact and of an action, and the contact
    assert term(steps).item() == -1.5 * (20 / 40) ** 2 - 0.25


def test_posture_reward_matches_hand_computation():
    game, _, _ = play_script(range(2, 7))
    steps = game.replays["recovery"].get_recent_steps(6)
    # Φ is -1 on the back, and 1 + 1 + 1 in the home pose.
    assert game.players["recovery"].rewards.terms["posture"](steps)[3:, 0].tolist() == pytest.approx([-1, 3 + 5 * 4, 3])


def test_recovery_updates_follow_its_own_steps():
    rates = "learner.updates_per_step=2 forward.update_share=1 other_players.recovery.updates_per_own_step=0.5"
    game, _, _ = play_script(range(2, 7), f"warmup=0 {rates}")
    assert game._count_player_updates("recovery") == 3
    game.players["recovery"].algorithms[0].update_count = 2
    assert game._count_player_updates("recovery") == 1
    assert game._count_player_updates("reset") == 14  # of the 20 steps, 6 were the recovery player's


def test_warm_start_gets_updates_from_its_first_steps():
    overrides = [f"task={write_task_file(QUADRUPED, CONTROL)}", "preset=smoke", "steps=600", "eval=false"]
    first_run = lsr_lightning.train(*overrides, tracking=False)
    second_run = lsr_lightning.train(*overrides, tracking=False, init=first_run)
    optimizer_states = load_final_state(second_run)["optimizer_states"]
    assert optimizer_states[0]["state"][0]["step"] == pytest.approx(0.05 * 400, rel=0.5)


def test_fixed_skill_reward_scales_with_tolerance_and_ignores_goal_position():
    path = write_task_file(QUADRUPED, CONTROL + "tolerance: 0.5\ngoal: {root: [0, 3]}")
    game = make_game(f"task={path} reset.skills=4")
    steps = make_segments([[0, 0], [0, 0]])
    steps.obs = torch.tensor(game.task.make_rest_states(np.array([[1, 1], [1.1, 0.9]]), np.zeros(2))).float()[None]
    steps.start = steps.obs[:, :1]
    term = game.players["reset"].rewards.terms["skill"]
    steps.view = term.context.transform_to_frame(steps)
    assert term(steps).item() == pytest.approx(20 * (0.1 - 0.2 * 0.1) / 0.5, rel=1e-4)


def test_recovery_is_rejected_for_other_tasks(capsys):
    assert "recovery=true is for a task file" in get_cli_error(capsys, "train", "task=ant", "recovery=true")


def test_onboard_actors_ignore_height_and_linear_velocity_but_critics_do_not():
    game = make_game(f"task={write_task_file(QUADRUPED, CONTROL + HARDWARE)}")
    agent = game.agent
    obs = np.tile(game.task.home, (3, 1))
    obs[1, [2, 19, 20, 21]] += 0.5
    obs[2, 8] += 0.5
    for action in (agent.act(obs), agent.skill(1, obs, obs[0]), agent.recover(obs)):
        np.testing.assert_allclose(action[0], action[1], atol=1e-6)
        assert np.abs(action[0] - action[2]).max() > 1e-4
    player = game.players["forward"]
    state = player.encoder(torch.tensor(obs).float(), None)
    q = player.algorithms[0].critic(state, torch.zeros(3, 12))[0]
    assert abs(q[0] - q[1]) > 1e-4


def test_recovery_success_counts_robots_that_stand_in_time():
    agent = build_agent(make_config(f"task={write_task_file(QUADRUPED, CONTROL)} eval_steps=5"))
    agent.task.fallen_states[:8] = agent.task.home
    agent.recover = lambda obs: np.tile(agent.task.idle_action, (len(obs), 1))
    assert evaluate_agent(agent).metrics["recovery_success"] == 0.25


@pytest.mark.slow
def test_hardware_run_resumes_exactly_and_runs_from_its_export(capsys, monkeypatch):
    path = write_task_file(QUADRUPED, CONTROL + HARDWARE)
    overrides = [f"task={path}", "preset=smoke", "schedule_steps=900", "eval=false", "tracking=false"]
    full_run = lsr_lightning.train(*overrides, steps=900)
    resumed_run = lsr_lightning.resume(lsr_lightning.train(*overrides, steps=540), steps=900)
    assert_nested_equal(load_final_state(resumed_run), load_final_state(full_run))
    assert full_run.result["falls"] > 0
    assert load_final_state(full_run)["state_dict"]["recovery_player.algorithms.0._extra_state"] > 0

    paths = lsr_lightning.export(full_run, "export")
    assert [path.name for path in paths] == ["forward.onnx", "skills.onnx", "recovery.onnx", "deploy.json"]
    description = json.loads(paths[-1].read_text())
    assert description["observation"] == ["qpos", "qvel", "previous_action"]
    assert description["action"]["joints"][:2] == ["front_left_roll", "front_left_hip"]

    agent = lsr_lightning.load(full_run)
    world = agent.task.world(1)
    world.place(np.arange(1), agent.task.home[None])
    robot = run_export.Robot(mujoco.MjModel.from_xml_string(QUADRUPED), description)
    session = onnxruntime.InferenceSession(paths[2])
    for _ in range(5):
        robot.step(session.run(None, {"obs": robot.observe()[None]})[0][0])
        np.testing.assert_allclose(robot.observe(), world.step(agent.recover(world.observe())).obs[0], atol=1e-3)

    monkeypatch.setattr("sys.argv", ["run_export.py", "robot/model.xml", "export", "--seconds", "0.2"])
    run_export.main()
    assert "0.00 s: fallen" in capsys.readouterr().out
