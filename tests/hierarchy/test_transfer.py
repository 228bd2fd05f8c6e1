import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_nested_equal, get_cli_error, make_config

import lsr_lightning
from lsr_lightning.config.compose import compose_transfer_config
from lsr_lightning.config.yaml_io import parse_overrides
from lsr_lightning.evaluation.navigation import NavigationEvaluator
from lsr_lightning.game.agent_builder import build_agent
from lsr_lightning.hierarchy.agent import TransferAgent
from lsr_lightning.hierarchy.env import MetaEnv
from lsr_lightning.hierarchy.meta_controller import MetaController
from lsr_lightning.hierarchy.skill_rollout import SkillRollout
from lsr_lightning.runs.loading import evaluate_source
from lsr_lightning.tasks import make_task
from lsr_lightning.tasks.mujoco.navigation import NavigationTask

DIRECTIONS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])  # east, north, west, south


def make_transfer_config(overrides):
    return compose_transfer_config(parse_overrides(f"skills=unused {overrides}".split()))


def make_maze():
    return NavigationTask(make_transfer_config("task=maze").course)


def make_transfer_agent(overrides, skill_overrides=""):
    return TransferAgent(make_transfer_config(overrides), build_agent(make_config(skill_overrides)))


def make_scripted_agent(overrides):
    """Returns an agent whose skill z pushes the point along `DIRECTIONS[z]`."""
    agent = make_transfer_agent(overrides, "reset.skills=4")
    agent.skill = lambda z, obs, start: DIRECTIONS[z]
    return agent


def make_waypoint_env(overrides, num_envs):
    agent = make_scripted_agent(f"task=waypoints {overrides}")
    return MetaEnv(SkillRollout(agent, num_envs, max_episode_steps=4500, seed=0), agent.config.reward)


@pytest.mark.figures
def test_transfer_solves_waypoints_with_registered_point_skills(point_run):
    run = lsr_lightning.transfer(task="waypoints", skills="models:/learnt/latest", steps=60_000)
    assert run.result["success"] == 1
    assert run.result["scaled_return"] > 0.9
    assert (run.path / "figures" / "paths.png").stat().st_size > 10_000
    agent = lsr_lightning.load(run)
    assert agent.config.skills == "models:/learnt/1"
    assert_nested_equal(agent.low_level_agent.state_dict(), lsr_lightning.load(point_run).state_dict())

    # A user's control loop, with only the agent and the simulator.
    world = agent.task.world(1)
    goals = [(0, 5), (5, 5), (5, 0)]
    goal_index = 0
    obs = world.observe()[0]
    for step in range(1000):
        if step % agent.skill_steps == 0:
            z = agent.choose(obs, goal_index)
            start = obs
        obs = world.step(agent.skill(z, obs, start)[None]).obs[0]
        if np.linalg.norm(obs[:2] - goals[goal_index]) <= 0.5:
            goal_index += 1
        if goal_index == len(goals):
            break
    assert goal_index == len(goals)


@pytest.mark.slow
def test_transfer_solves_maze_with_point_skills(point_run):
    assert lsr_lightning.transfer(task="maze", skills=point_run, steps=600_000).result["success"] >= 0.9


@pytest.mark.parametrize("preset", ["smoke", pytest.param("paper", marks=pytest.mark.slow)])
def test_transfer_run_evaluates_identically_after_skills_are_deleted(smoke_run, preset):
    shutil.copytree(smoke_run, "skills")
    run = lsr_lightning.transfer(task="maze", skills="skills", preset=preset, steps=1500)
    shutil.rmtree("skills")
    assert evaluate_source(run) | {"seconds": 0} == run.result | {"seconds": 0}


@pytest.mark.parametrize("task_name", ["point", "ant"])
def test_maze_walls_block_robot(task_name):
    task = make_task(task_name)
    world = make_maze().world(task, 1, 1)
    world.place(np.arange(1), task.home)
    for _ in range(60):
        world.batch.qvel[0, 0] = -1.5
        obs = world.step(np.zeros((1, task.action_size))).obs
    assert -2 < obs[0, 0] < -0.5


def test_maze_shortest_path_has_ten_moves():
    walls = make_maze().get_wall_boxes()
    frontier = {(0, 0)}
    visited = set()
    move_count = 0
    while (20, 20) not in frontier:
        visited |= frontier
        neighbors = {(x + 4 * dx, y + 4 * dy) for x, y in frontier for dx, dy in DIRECTIONS.tolist()} - visited
        frontier = {cell for cell in neighbors if not (np.abs(walls[:, :2] - cell) < walls[:, 2:]).all(1).any()}
        move_count += 1
        assert frontier
    assert move_count == 10
    assert (4 * walls[:, 2] * walls[:, 3]).sum() == 38 * 16  # the area of 38 wall cells


def test_goals_are_reached_in_order_at_any_low_level_step():
    rollout = SkillRollout(make_scripted_agent("task=waypoints skill_steps=100"), 2, max_episode_steps=4500, seed=0)
    assert np.abs(rollout.xy).max() <= 0.1
    list(rollout.execute_skills(np.array([1, 0])))  # north passes the first waypoint, and east the last
    assert rollout.goal_index.tolist() == [1, 0]
    assert rollout.xy[0, 1] > 9


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_reward_for_passing_first_waypoint_matches_hand_computation(preset):
    env = make_waypoint_env(f"preset={preset} skill_steps=150", num_envs=1)
    initial_step = env.reset()
    first_goal_distance = np.linalg.norm(env.skill_rollout.xy[0] - (0, 5))
    next_step = env.step(initial_step.set("action", torch.tensor([1])))["next"]
    second_goal_distance = np.linalg.norm(env.skill_rollout.xy[0] - (5, 5))
    progress = (first_goal_distance + 5 + 5) - (second_goal_distance + 5)
    expected = {"fast": 0.3 * (progress + 5), "paper": 0.1 * (-second_goal_distance + 1)}
    assert next_step["reward"].item() == pytest.approx(expected[preset], abs=1e-4)
    assert next_step["step_count"].item() == 150
    assert not next_step["done"].item()


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("", [0.3 * (15 + 3 * 5), 0.3 * (5 + 2 * 5)]),
        ("reward.near=1", [np.inf, np.inf]),
        ("reward.completed=1", [np.inf, np.inf]),
        ("reward.distance=-1", [np.inf, np.inf]),
    ],
)
def test_value_upper_bound_is_total_remaining_reward(overrides, expected):
    env = make_waypoint_env(overrides, num_envs=2)
    env.skill_rollout.obs[:, :2] = [(0, 0), (5, 5)]
    env.skill_rollout.goal_index[:] = [0, 1]
    assert env.reset()["value_upper_bound"].tolist() == pytest.approx(expected)


@pytest.mark.slow
def test_q_values_stay_bounded_without_discount(smoke_run):
    controller = {"gamma": 1, "target_every": 1, "lr": 0.01, "updates_per_decision": 8}
    run = lsr_lightning.transfer(
        "eval=false", task="waypoints", skills=smoke_run, preset="smoke", skill_steps=5, controller=controller
    )
    q_values = [record["controller/q"] for record in run.read_metrics() if "controller/q" in record]
    assert max(q_values) < 1.1 * 0.3 * (15 + 3 * 5)


def test_epsilon_decays_linearly_and_learning_rate_quadratically():
    # Seven iterations of 20 steps. The schedules end after four, and ε reaches its final value after two.
    config = make_transfer_config(
        "task=waypoints preset=smoke skill_steps=5 steps=140 schedule_steps=80 "
        "controller.exploration=0.5 controller.final_epsilon=0.2 controller.lr=0.01 controller.final_lr=0.2"
    )
    controller = MetaController(config, build_agent(make_config()))
    controller.setup_rollout()
    epsilons = []
    lrs = []
    while not controller.is_finished:
        epsilons += controller.training_step()["controller/epsilon"]
        lrs.append(float(controller.dqn.optimizer.param_groups[0]["lr"]))
    assert epsilons == pytest.approx([1, 0.6, 0.2, 0.2, 0.2, 0.2, 0.2])
    assert lrs == pytest.approx([0.01, 0.0095, 0.008, 0.0055, 0.002, 0.002, 0.002])


def test_paper_controller_shifts_observations_and_adds_forward_action():
    agent = make_transfer_agent("task=waypoints preset=paper", "preset=paper task=ant")
    obs, start = agent.task.make_rest_states(np.array([[4, 1], [3, 3]]), np.array([1.0, 2.0]))
    assert (agent.skill_steps, agent.num_actions, agent.config.episode_steps) == (150, 11, 30 * 150)
    assert agent.encode(torch.tensor(obs), torch.tensor(2)).tolist() == [4, 1, 2]
    shifted_obs = agent.task.make_rest_states(np.array([[1, -2]]), np.array([1.0]))[0]
    expected = [agent.low_level_agent.skill(3, shifted_obs, shifted_obs), agent.act(shifted_obs)]
    np.testing.assert_allclose(agent.skill([3, 10], obs, start), expected, atol=1e-6)


def test_scaled_return_is_one_for_shortest_route_and_zero_for_random():
    agent = make_scripted_agent("task=waypoints skill_steps=2")
    evaluate = NavigationEvaluator(agent)
    agent.choose = lambda obs, goal: ((agent.course.goals[goal] - obs[:, :2]) @ DIRECTIONS.T).argmax(1)
    metrics = evaluate().metrics
    assert metrics["success"] == 1
    assert metrics["scaled_return"] == pytest.approx(1, abs=0.01)
    assert 140 < metrics["episode_steps"] < 170  # about 14 m at 0.1 m per step
    rng = np.random.default_rng(0)
    agent.choose = lambda obs, goal: rng.integers(4, size=len(obs))
    assert evaluate().metrics["scaled_return"] == 0


def test_transfer_rejects_incompatible_skills_before_training(capsys, smoke_run):
    dclaw_run = lsr_lightning.train(task="dclaw", preset="smoke", steps=8, eval=False, out="dclaw")
    sac_run = lsr_lightning.train(task="point", method="sac", preset="smoke", steps=8, out="sac")
    for overrides, message in [
        ([f"skills={dclaw_run.path}"], "another robot: dclaw"),
        ([f"skills={smoke_run.path}", "robot=ant"], "another robot: point"),
        ([f"skills={sac_run.path}"], "has no skills"),
        (["skills=nowhere"], "nowhere does not exist"),
        ([], "skills= is missing"),
    ]:
        assert message in get_cli_error(capsys, "transfer", "task=maze", *overrides)
    assert not Path("runs").exists()
