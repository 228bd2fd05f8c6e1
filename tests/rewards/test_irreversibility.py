import math

import numpy as np
import pytest
import torch
from helpers import make_config, make_experience, make_game, make_reward_term, make_segments, make_turn, train_game

from lsr_lightning.errors import InputError
from lsr_lightning.game.turn_schedule import TurnState

OVERRIDES = "reversibility=true"


def set_unit_scale(return_distance):
    """Sets d = ln max(1, max |obs| / 4), and T = d / 2."""
    return_distance.inverse_std.fill_(1)
    for parameter in return_distance.logit[-1].parameters():
        parameter.detach().zero_()


def test_reward_and_target_match_hand_computation():
    term = make_reward_term("irreversibility", f"{OVERRIDES} rewards.irreversibility.options.gamma=0.5")
    set_unit_scale(term.T)
    segments = make_segments([[4 * math.e**2, 0], [0, -4 * math.e**4], [4 * math.e**3.9, 1]])  # d = 2, 4, 3.9
    expected = [3 * (1 - 2) - 2, 3 * (2 - 1.95) - 1.95 * (1 - 0.8 * math.tanh(1.5))]
    assert term(segments)[0].tolist() == pytest.approx(expected, rel=1e-4)
    assert term.compute_target(segments).item() == pytest.approx(0.75 * 2 + 0.25 * 1.95)


def test_distance_scales_resting_coordinate_and_ignores_constant_one():
    return_distance = make_reward_term("irreversibility", OVERRIDES).T
    initial_obs = torch.tensor([[-1.0, 7, 3, 0], [0, 7, 3, 0], [1, 7, 3, 0]])
    return_distance.calibrate(initial_obs, visited_obs=torch.tensor([[0.0, 5, 3, 0], [0, 9, 3, 0]]))
    obs = torch.tensor([[8 * 1.48, 7, 3, 0], [0, 7 + 12 * 0.2, 3, 0], [1, 7, 100, 0]])
    assert return_distance.compute_distance(obs).tolist() == pytest.approx([math.log(2), math.log(3), 0], rel=1e-5)


def test_fit_separates_absorbing_state_from_equally_distant_reversible_state():
    term = make_reward_term("irreversibility", OVERRIDES)
    near_start = np.random.default_rng(0).normal(0, 0.1, (300, 4))
    round_trip = [[x, 0, 0, 0] for x in (0, 2, 4, 6, 6, 4, 2, 0, 0, 0, 0, 0)]
    one_way = [[-x, 0, 0, 0] for x in (0, 2, 4, *[6] * 9)]
    turns = [make_turn(near_start), *[make_turn(round_trip), make_turn(one_way)] * 5]
    term.fit(make_experience(updates=1000, reset=turns))
    obs = torch.tensor([[6.0, 0, 0, 0], [-6, 0, 0, 0]])
    reversible, absorbing = (term.T(obs) / term.T.compute_distance(obs)).tolist()
    assert reversible < 0.25
    assert absorbing > 0.7


def test_schedule_repeats_reset_turn_in_irreversible_state_until_timeout():
    game = make_game(OVERRIDES)
    set_unit_scale(game.players["reset"].rewards.terms["irreversibility"].T)
    game.components.sync_weights()
    obs = torch.zeros(4, 4)
    obs[:, 0] = 4 * torch.tensor([2.1, 1.9, 2.1, 2.1]).exp()  # T = 1.05, 0.95, 1.05, 1.05
    player = np.array([0, 0, 0, 1])
    state = TurnState(
        player, np.full(4, 30), np.ones(4, bool), obs, np.zeros(4, bool), 1 - player, np.array([299, 20, 300, 30])
    )
    assert game.components.schedule.get_next_player(state).tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [("", True), ("method=r3l", True), ("method=lnt", False), ("method=diayn", False), ("preset=paper", False)],
)
def test_reversibility_is_default_for_gym_env_with_both_players(overrides, expected):
    config = make_config(f"task=gym:Pendulum-v1 {overrides}")
    assert ("irreversibility" in config.get_reward_names("reset")) == expected
    assert "irreversibility" not in config.get_reward_names("forward")


@pytest.mark.parametrize(
    ("overrides", "message"), [("", "needs the term `irreversibility`"), ("method=sac", "needs reset and forward")]
)
def test_schedule_rejects_game_without_its_term(overrides, message):
    with pytest.raises(InputError, match=message):
        make_game(f"turn_schedule=reversibility {overrides}")


@pytest.mark.slow
def test_cheetah_ends_upright_without_resets():
    game = train_game("task=gym:HalfCheetah-v5 preset=fast eval=false")
    pitch = game.replays["forward"].get_recent_steps(8000).obs[:, 0, 1]
    assert game.intervention_count == 0
    assert (pitch.cos() > 0).float().mean() > 0.5
