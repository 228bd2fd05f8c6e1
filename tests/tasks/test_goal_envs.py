from pathlib import Path

import goal_envs
import numpy as np
import pytest
import torch
from goal_envs import TASK
from helpers import (
    CHECKPOINT_EVERY_ITERATION,
    assert_nested_equal,
    copy_run_at_checkpoint,
    get_cli_error,
    load_final_state,
    make_config,
    make_game,
    train_game,
)

import lsr_lightning
from lsr_lightning.cli import main
from lsr_lightning.errors import RunError
from lsr_lightning.evaluation.assessment import assess_reset_only_entries
from lsr_lightning.evaluation.task_evaluation import evaluate_agent

SHORT = f"{TASK} steps=300 robots=1 collect=100 warmup=100 forward.goal_test_every=0 return_share=0"
REAL_ROBOT = f"{SHORT} eval=false control_hz=10000"


@pytest.fixture(autouse=True)
def _clear_created_envs():
    goal_envs.created_envs.clear()


def get_turn_goals(game):
    rows = game.replays["forward"].data
    return rows["obs"][rows["turn_step"] == 0, 2:4]


@pytest.mark.parametrize("variant", ["terminates", "scalar", "dense"])
def test_each_turn_gets_a_goal_without_reset(variant):
    game = train_game(f"{SHORT} task_args.variant={variant}")
    robot = max(goal_envs.created_envs, key=lambda env: env.step_count)
    assert (robot.step_count, robot.reset_count, game.intervention_count) == (300, 1, 0)
    assert len(get_turn_goals(game).unique(dim=0)) == 6

    rows = game.replays["forward"].data
    assert torch.equal(rows["next_obs"][:, 2:4], get_turn_goals(game).repeat_interleave(30, 0))
    distance = (rows["next_obs"][:, :2] - rows["obs"][:, 2:4]).norm(dim=1)
    torch.testing.assert_close(rows["reward"], -distance if variant == "dense" else -(distance >= 0.15).float())


@pytest.mark.parametrize(("overrides", "has_resets"), [(SHORT, False), (REAL_ROBOT, True)])
def test_termination_at_own_goal_is_no_failure_and_resets_only_without_other_goals(overrides, has_resets):
    game = make_game(f"{overrides} task_args.variant=terminates")
    robot = game.worker.world.world.pool.instances[0].env.unwrapped
    robot.goal = robot.position.copy()
    game.training_step()
    assert (game.intervention_count > 0, game.failure_count) == (has_resets, 0)
    assert robot.reset_count == 1 + game.intervention_count


def test_turn_ends_at_first_test_at_its_own_goal():
    np.save("goals.npy", [[0.0, 0.0]])
    game = make_game(f"{SHORT} goals=goals.npy method=sac forward.goal_test_every=2")
    game.training_step()
    rows = game.replays["forward"].data
    is_at_goal = rows["next_obs"][:, :2].norm(dim=1) < 0.15
    is_test_passed = is_at_goal & (rows["turn_step"] % 2 == 1)
    assert is_test_passed.any()
    assert torch.equal(rows["remaining_steps"] == 0, is_test_passed | (rows["turn_step"] == 29))


def test_return_goal_is_what_the_last_reset_achieved():
    game = make_game(f"{SHORT} return_share=1 reset_every=100 task_args.origin=3")
    robot = game.worker.world.world.pool.instances[0].env.unwrapped
    robot.origin = 5.0
    game.training_step()
    game.training_step()
    assert get_turn_goals(game).tolist() == [[3, 3]] * 2 + [[5, 5]] * 2


def test_check_reports_step_reward_that_differs_from_compute_reward(capsys):
    assert main(["check", *SHORT.split(), "preset=smoke", "task_args.variant=step_cost"]) == 0
    assert "step returned -6 where compute_reward gives -1" in capsys.readouterr().out


def test_goal_conditioned_false_keeps_own_goal_and_step_reward():
    game = train_game(f"{SHORT} goal_conditioned=false task_args.variant=step_cost")
    assert len(get_turn_goals(game).unique(dim=0)) == 1
    assert game.replays["forward"].data["reward"].max() <= -5


def test_resume_with_evaluation_keeps_goal_source():
    settings = f"{SHORT} preset=smoke eval=false tracking=false out=run".split()
    lsr_lightning.train(*settings)
    assert "success" in lsr_lightning.resume("run", steps=400, eval=True).result
    rows = load_final_state("run")["ranks"][0]["replays"]["forward"]["rows"]
    assert len(rows["obs"][:, 2:4].unique(dim=0)) == 1


@pytest.mark.parametrize("variant", ["scalar", "no_info", "terminates"])
def test_success_counts_any_step(variant):
    game = make_game(f"{SHORT} task_args.variant={variant}")
    first_observations = []

    def move_right(obs):
        first_observations.append(obs)
        return np.tile([1.0, 0.0], (len(obs), 1))

    game.agent.act = move_right
    result = evaluate_agent(game.agent)
    goals = first_observations[0][:, 2:4]
    path = np.stack([np.arange(1, 11) / 10, np.zeros(10)], 1)
    expected = (np.linalg.norm(path[:, None] - goals, axis=-1) < 0.15).any(0)
    assert len(np.unique(goals, axis=0)) == 32
    assert 0 < expected.sum() < 32
    assert result.episode_metrics["success"].tolist() == expected.tolist()


def test_goal_rewards_keep_precision_under_large_offset():
    game = train_game(f"{SHORT} task_args.origin=1e7 task_args.variant=dense")
    rows = game.replays["forward"].data
    assert rows["obs"].abs().max() <= 1
    torch.testing.assert_close(rows["reward"], -(rows["next_obs"][:, :2] - rows["obs"][:, 2:4]).norm(dim=1))


@pytest.mark.parametrize("source", ["goals.csv", "goal_envs:sample_corner_goals"])
def test_real_robot_takes_goals_from_file_or_function(source):
    Path("goals.csv").write_text("x,y\n1,1\n-1,1\n1,-1\n-1,-1\n")
    game = train_game(f"{REAL_ROBOT} goals={source} return_share=1")
    assert [env.reset_count for env in goal_envs.created_envs] == [1]
    assert (get_turn_goals(game).abs() == 1).all()
    assert len(get_turn_goals(game).unique(dim=0)) > 1


def test_real_robot_without_goals_keeps_own_goal_and_gets_finding():
    game = train_game(REAL_ROBOT)
    assert len(goal_envs.created_envs) == len(get_turn_goals(game).unique(dim=0)) == 1
    assert game.config.forward.hindsight > 0
    assert "set goals=FILE" in assess_reset_only_entries(game.task, game.config)[0]


def test_invalid_goals_are_rejected(capsys):
    Path("goals.csv").write_text("1,1,1\n")
    assert "row 1 has 3 values; expected 2" in get_cli_error(capsys, "train", TASK, "goals=goals.csv")
    assert "for a goal-conditioned task" in get_cli_error(capsys, "train", "task=point", "goals=goals.csv")
    assert "is not a goal env" in get_cli_error(capsys, "train", "task=gym:Pendulum-v1", "goal_conditioned=true")
    with pytest.raises(RunError, match=r"returned shape \(1, 3\) for count=1; expected \(1, 2\)"):
        make_game(f"{SHORT} goals=goal_envs:sample_wrong_goals")


def test_only_goal_envs_get_goal_defaults():
    assert make_config(TASK).rewards["adversary"].term == "forward_value"
    assert make_config("task=gym:Pendulum-v1").forward.hindsight == 0


@pytest.mark.parametrize("goals", ["null", "goals.npy"])
def test_resume_is_exact_without_goals_file(goals):
    np.save("goals.npy", np.random.default_rng(0).uniform(-1, 1, (50, 2)))
    settings = f"{SHORT} preset=smoke tracking=false out=whole goals={goals} return_share=0.5".split()
    lsr_lightning.train(*settings, *CHECKPOINT_EVERY_ITERATION)
    Path("goals.npy").unlink()
    lsr_lightning.resume(copy_run_at_checkpoint("whole", 0, "resumed").path)
    assert_nested_equal(load_final_state("resumed"), load_final_state("whole"))


@pytest.mark.slow
@pytest.mark.parametrize("vector_env", ["sync", "async"])
def test_lsr_learns_sparse_goals_with_one_robot(vector_env):
    result = lsr_lightning.train(TASK, robots=1, steps=6000, vector_env=vector_env, tracking=False).result
    assert result["success"] >= 0.9
    assert result["interventions"] == 0
