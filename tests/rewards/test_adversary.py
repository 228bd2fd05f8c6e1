import math

import numpy as np
import pytest
import torch
from helpers import (
    StepCounterTask,
    make_experience,
    make_replay_buffer,
    make_reward_term,
    make_segments,
    make_turn,
    train_game,
)

from lsr_lightning.errors import InputError
from lsr_lightning.evaluation.task_evaluation import evaluate_agent

SMALL_PUBLISHED_OVERRIDES = (
    "preset=published robots=4 warmup=400 collect=50 "
    "learner.width=32 learner.batch_size=64 reset.turn=40 forward.turn=60"
)


def test_adversary_and_task_rewards_have_opposite_signs():
    segments = make_segments([[0, 0]] * 3, reward=[0.0, 7.0], forward_return=[0.0, 7.0])
    assert make_reward_term("adversary", "preset=paper")(segments).tolist() == [[0, -7]]
    assert make_reward_term("task", "preset=paper", "forward")(segments).tolist() == [[0, 7]]


@pytest.mark.parametrize(
    ("opponent", "message"), [("reset", "its own rewards"), ("third", "requires third in players")]
)
def test_adversary_rejects_invalid_opponent(opponent, message):
    with pytest.raises(InputError, match=message):
        make_reward_term("adversary", f"rewards.adversary.options.opponent={opponent}")


def test_forward_value_reward_matches_hand_computation():
    adversary = make_reward_term("adversary", "preset=published")
    adversary.context.value_functions["forward"] = lambda obs: obs[..., 0]
    segments = make_segments([[5, 0], [math.e - 1, 0], [1 - math.e**2, 0], [0, 0]])
    assert adversary(segments)[0].tolist() == pytest.approx([-1, 2, 0])


def test_learnability_peaks_within_measured_range_of_values():
    adversary = make_reward_term("adversary", "rewards.adversary.term=learnability rewards.adversary.options.peak=0.25")
    adversary.context.value_functions["forward"] = lambda obs: obs[..., 0]
    turns = {"reset": [make_turn([[-9, 0, 0, 0]] * 2)], "forward": [make_turn([[-1, 0, 0, 0]] * 2)]}
    adversary.fit(make_experience(**turns))
    segments = make_segments([[value, 0] for value in (0, -50, -9, -8, -7, -4, -1)])
    assert adversary(segments)[0].tolist() == pytest.approx([-0.5, 0, 0.5, 1, 0.5, 0], abs=1e-5)


def test_forward_value_is_smaller_critic_at_policy_action():
    game = train_game(f"{SMALL_PUBLISHED_OVERRIDES} steps=1000 learner.precision=fp32")
    sac = game.players["forward"].algorithms[0]
    assert sac.update_count > 0
    obs = torch.randn(5, 4)
    action = torch.from_numpy(game.agent.act(obs.numpy()))
    first_q, second_q = sac.critic(game.task.features(obs), action)
    compute_value = game.players["reset"].rewards.context.value_functions["forward"]
    torch.testing.assert_close(compute_value(obs[None])[0], torch.minimum(first_q, second_q))


@pytest.mark.parametrize(("discounted", "expected"), [("true", 3 + 4 / 2 + 5 / 4), ("false", 3 + 4 + 5)])
def test_forward_return_is_discounted_or_plain_sum(discounted, expected):
    overrides = (
        "robots=1 steps=25 reset.turn=2 forward.turn=3 learner.gamma=0.5 "
        f"rewards.adversary.term=forward_return rewards.adversary.options.discounted={discounted}"
    )
    game = train_game(overrides, StepCounterTask())
    assert game.replays["reset"].data["forward_return"][:2].tolist() == [0, expected]


@pytest.mark.slow
def test_dense_adversary_increases_skill_distance():
    # A point has no posture, so at a larger weight the discriminator alone would make it move.
    overrides = f"{SMALL_PUBLISHED_OVERRIDES} steps=8000 rewards.skill.weight=0.1"
    distances = {}
    for method in ("lsr", "no_adversary"):
        agent = train_game(f"{overrides} method={method}").agent
        distances[method] = evaluate_agent(agent).metrics["origin_skill_distance"]
    assert distances["lsr"] > distances["no_adversary"] + 5


def test_difficulty_reward_matches_hand_computation():
    # Before any fit, V = -(d + 0.1), so D is 3 √0.25 = 1.5, then 3, then 1.5.
    reward = make_reward_term("adversary")(make_segments([[0.15, 0], [0, 0.9], [0.15, 0]]))
    assert reward[0].tolist() == pytest.approx([30 - math.exp(-4.5), -30 - math.exp(-1.125)])


def test_difficulty_value_target_is_discounted_mean_distance():
    turn = make_turn([[9, 0, 0, 0], [3.9, 0, 0, 0], [1.9, 0, 0, 0], [0.9, 0, 0, 0]])
    segments = make_replay_buffer([turn]).get_recent_turns(1, 3)
    returns = make_reward_term("adversary", "learner.gamma=0.5").compute_returns(segments)
    assert returns[0].tolist() == pytest.approx([-(4 + 1 + 0.25) / 1.75, -(2 + 0.5) / 1.5, -1])


def test_difficulty_reward_is_higher_where_opponent_fails():
    """The opponent reaches the goal from the east, and does not move in the west."""
    east_turn = make_turn(np.linspace([3, 0, 0, 0], [-12, 0, 0, 0], 31).clip(min=0))
    west_turn = make_turn([[-3, 0, 0, 0]] * 31)
    east_step = make_segments([[0, 0], [3, 0]])
    west_step = make_segments([[0, 0], [-3, 0]])
    adversary = make_reward_term("adversary")
    assert adversary(east_step) == adversary(west_step)
    adversary.fit(make_experience(2000, forward=[east_turn, west_turn]))
    assert adversary.compute_value(west_step.obs[0, 1]).item() == pytest.approx(-3.1, rel=0.1)
    assert adversary(west_step) > adversary(east_step) + 40


def test_shortfall_cost_is_standardized_regret():
    shortfall = make_reward_term("adversary", "task=gym:Pendulum-v1")
    turn = make_segments([(0, 0)] * 4, reward=[1.0, 5, 5], valid=[True, True, False])
    # The two valid rewards have a std of 2. The step after the failure gets the lower one.
    assert shortfall.compute_costs(turn).tolist() == [[2, 0, 2]]
