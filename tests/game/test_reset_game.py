import numpy as np
import pytest
import torch
from helpers import assert_nested_equal, make_config, make_game, train_game, train_to_end

import lsr_lightning
from lsr_lightning.config.compose import list_config_files
from lsr_lightning.evaluation.task_evaluation import evaluate_agent
from lsr_lightning.game.builder import build_game
from lsr_lightning.tasks import make_task

TASKS = [name for name in list_config_files("task") if name != "door"]  # which needs an optional package
METHODS = list(list_config_files("method"))


def make_method_overrides(task, method):
    """`medal` gets a demonstration of one step."""
    if method != "medal":
        return f"task={task} method={method}"
    instance = make_task(task)
    obs = instance.home[None]
    np.savez("demos.npz", observations=obs, actions=instance.idle_action[None], next_observations=obs, rewards=[0])
    return f"task={task} method=medal demonstrations=demos.npz"


def build_game_without_goal_sampling(config):
    """Only `dclaw` uses goal examples, and sampling them is slow."""
    return build_game(config, goal_examples=torch.zeros(1, 22))


def test_fast_preset_learns_point(point_run):
    result = point_run.result
    assert result["success"] == 1
    assert result["skill_distance"] > 12
    assert result["skill_reach"] > 8
    assert result["steps"] == 24_000
    assert result["interventions"] == 0


@pytest.mark.slow
def test_paper_preset_learns_point():
    game = make_game("preset=paper steps=16_000 learner.width=64 learner.batch_size=128 rewards.skill.options.width=64")
    before = evaluate_agent(game.agent).metrics
    after = evaluate_agent(train_to_end(game).agent).metrics
    assert before["success"] < 0.2
    assert after["success"] > 0.9
    # 1 m is the margin below which a run's summary reports that the skills do not move.
    assert after["skill_distance"] > before["skill_distance"] + 1


@pytest.mark.slow
def test_fast_preset_learns_ant():
    result = lsr_lightning.train(task="ant").result
    assert result["success"] >= 0.9
    assert result["skill_distance"] >= 9
    assert result["skill_reach"] >= 6


@pytest.mark.parametrize(
    ("task", "method"),
    [
        pytest.param(task, method, marks=[] if task == "point" or method == "lsr" else pytest.mark.slow)
        for task in TASKS
        for method in METHODS
    ],
)
def test_training_updates_every_parameter(task, method):
    overrides = f"{make_method_overrides(task, method)} steps=800"
    if method == "lnt":
        overrides += " reset.learner.batch_size=4"  # at the initial state, a reset turn has a single step
    game = make_game(overrides)
    initial_values = {name: value.clone() for name, value in game.named_parameters() if value.requires_grad}
    train_to_end(game)
    assert [name for name, value in initial_values.items() if torch.equal(value, game.get_parameter(name))] == []


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", METHODS)
def test_paper_preset_builds(task, method):
    config = make_config(f"{make_method_overrides(task, method)} preset=paper")
    assert list(build_game_without_goal_sampling(config).players) == config.players


@pytest.mark.parametrize("task", ["ant", "dclaw"])
@pytest.mark.parametrize("method", METHODS)
def test_published_preset_builds_with_paper_rewards_only(task, method):
    config = make_config(f"{make_method_overrides(task, method)} preset=published")
    terms = {config.rewards[name].term for player in config.players for name in config.get_reward_names(player)}
    assert not terms & {"directions", "difficulty", "progress"}
    assert (config.reset.frame, config.reset.code, config.xy_prior) == ("world", "one_hot", False)
    assert list(build_game_without_goal_sampling(config).players) == config.players


def test_weights_are_independent_of_core_count():
    assert_nested_equal(train_game("cores=1").state_dict(), train_game("cores=4").state_dict())


def test_update_counts_follow_rate_and_shares():
    game = train_game("steps=2200 learner.updates_per_step=0.25 reset.update_share=1 forward.update_share=4 warmup=200")
    assert [player.algorithms[0].update_count for player in game.players.values()] == [100, 400]


def test_each_trainable_parameter_has_one_optimizer():
    game = make_game("vice=true novelty=true")
    groups = [group for optimizer in game.configure_optimizers() for group in optimizer.param_groups]
    optimized_ids = [id(parameter) for group in groups for parameter in group["params"]]
    assert sorted(optimized_ids) == sorted(id(parameter) for parameter in game.parameters() if parameter.requires_grad)


def test_learning_rate_decays_quadratically_until_schedule_steps():
    game = make_game(
        "steps=1200 schedule_steps=1000 reset.lr=0.01 forward.lr=0.02 "
        "learner.final_lr=0.2 forward.learner.final_lr=0.6 rewards.adversary.options.lr=0.003"
    )
    # By the env steps at the start of an iteration. At 500, a quarter of the decay has been applied.
    expected_lrs = {
        500: {"reset": 0.01 * 0.8, "forward": 0.02 * 0.9},
        1000: {"reset": 0.01 * 0.2, "forward": 0.02 * 0.6},
        1100: {"reset": 0.01 * 0.2, "forward": 0.02 * 0.6},
    }
    for first_step, player_lrs in expected_lrs.items():
        while game.env_steps <= first_step:
            game.training_step()
        for name, expected_lr in player_lrs.items():
            optimizers = game.players[name].algorithms[0].get_optimizers()
            lrs = [group["lr"] for optimizer in optimizers for group in optimizer.param_groups]
            assert lrs == pytest.approx([expected_lr] * 3)  # critic, actor and temperature
    assert game.players["reset"].rewards.terms["adversary"].optimizer.param_groups[0]["lr"] == 0.003
