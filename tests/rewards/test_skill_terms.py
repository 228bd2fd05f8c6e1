import math

import numpy as np
import pytest
import torch
from helpers import make_experience, make_reward_term, make_segments, make_turn


@pytest.mark.parametrize(
    ("logits", "expected"),
    [([0, 0, 0, 0], 0), ([0, 50, 0, 0], math.log(4)), ([0, math.log(3), 0, 0], math.log(0.5 * 4))],
    ids=["chance", "perfect", "half"],
)
def test_discriminator_reward_matches_equation_1(logits, expected):
    term = make_reward_term("skill", "preset=paper reset.skills=4")
    term.q[-1].weight.data.zero_()
    term.q[-1].bias.data = torch.tensor(logits).float()
    assert term(make_segments([[0, 0], [1, 2]], skill=1)).item() == pytest.approx(expected, abs=1e-6)


def test_discriminator_learns_to_classify_skills():
    overrides = "preset=paper reset.skills=2 rewards.skill.options.width=32 rewards.skill.options.lr=0.01"
    term = make_reward_term("skill", overrides)
    term.fit(make_experience(50, reset=[make_turn([[1, 0, 0, 0]] * 5, 0), make_turn([[-1, 0, 0, 0]] * 5, 1)]))
    assert term(make_segments([[0, 0], [1, 0]], skill=0)).item() == pytest.approx(math.log(2), abs=0.02)
    assert term(make_segments([[0, 0], [1, 0]], skill=1)) < -2


def test_linear_skill_reward_matches_hand_computation():
    term = make_reward_term("skill", "reset.skills=4")
    segments = make_segments([[0, 0], [0.1, 0.3], [0.1, 0.2]], skill=1)
    assert term(segments).tolist() == [[0, 0]]  # W is initialized to zero
    term.W[:, :2] = torch.tensor([[0.8, -0.6], [0.6, 0.8]])
    # The latent states are (-0.1, 0.3) and (-0.04, 0.22). Skill 1 points along the second axis.
    assert term(segments)[0].tolist() == pytest.approx([20 * (0.3 - 0.3 * 0.1), 20 * (-0.08 + 0.3 * 0.06)], abs=1e-5)


def make_drift_experience(columns):
    """Returns turns of four skills that drift slowly along two `columns`, and jump to a constant in the others."""
    turns = []
    for skill, direction in enumerate([(1, 0), (0, 1), (-1, 0), (0, -1)]):
        states = np.tile(50.0 * np.array(direction * 2), (21, 1))
        states[0] = 0
        states[:, columns] = 0.01 * np.arange(21)[:, None] * direction
        turns.append(make_turn(states, skill))
    return make_experience(reset=turns)


@pytest.mark.parametrize("columns", [[0, 1], [3, 2], [1, 2]])
def test_linear_skill_fit_selects_drifting_columns(columns):
    term = make_reward_term("skill", "reset.skills=4")
    term.fit(make_drift_experience(columns))
    torch.testing.assert_close(term.W[:, columns], torch.eye(2), atol=0.02, rtol=0)


def test_linear_skill_momentum_blends_new_directions_with_previous():
    term = make_reward_term("skill", "reset.skills=4 rewards.skill.options.momentum=0.75")
    term.W[:, 2:] = torch.eye(2)
    term.fit(make_drift_experience([0, 1]))
    expected = torch.cat([torch.eye(2), 3 * torch.eye(2)], 1) / math.sqrt(10)
    torch.testing.assert_close(term.W, expected, atol=0.01, rtol=0)


def test_xy_prior_restricts_skill_state_to_position():
    assert make_reward_term("skill", "xy_prior=true").W.shape == (2, 2)
    assert make_reward_term("skill", "preset=paper xy_prior=true").q[0].in_features == 2
    assert make_reward_term("skill", "preset=paper task=ant").q[0].in_features == 29
