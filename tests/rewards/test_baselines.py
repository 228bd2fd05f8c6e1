import math

import pytest
import torch
from helpers import make_replay_buffer, make_reward_term, make_segments, make_turn, train_game
from torch import nn

from lsr_lightning.evaluation.task_evaluation import evaluate_agent


def make_linear_layer(weight):
    layer = nn.Linear(len(weight[0]), len(weight), bias=False)
    layer.weight.data = torch.tensor(weight).float()
    return layer


def test_diayn_reward_is_log_ratio_of_posterior_to_prior():
    diayn = make_reward_term("diayn", "method=diayn reset.skills=2 xy_prior=true")
    diayn.q = make_linear_layer([[1, 0], [0, 0]])
    # At x = ln 3, q gives skill 0 a probability of 3/4.
    xy = [(0, 0), (0, 5), (math.log(3), 0)]
    torch.testing.assert_close(diayn(make_segments(xy, skill=0)), torch.tensor([[0, math.log(1.5)]]))
    torch.testing.assert_close(diayn(make_segments(xy, skill=1)), torch.tensor([[0, math.log(0.5)]]))


def test_dads_reward_is_log_ratio_of_skill_likelihood_to_mean():
    dads = make_reward_term("dads", "method=dads reset.skills=2 xy_prior=true")
    # Every Gaussian of skill 0 is at (1, 0), and of skill 1 at (-1, 0), in units of the std of Δs, which is 2.
    dads.q = make_linear_layer([[0, 0], [1, -1], [0, 0]] * 4)
    dads.delta_normalizer.update(torch.tensor([[-2.0, -2], [2, 2]]))
    reward = dads(make_segments([(0, 0), (2, 0), (2, 7), (-398, 7)]))
    torch.testing.assert_close(reward, torch.tensor([[math.log(2 / (1 + math.exp(-2))), 0, math.log(2) - 50]]))


def test_metra_reward_and_gradients_match_hand_computation():
    metra = make_reward_term("metra", "method=metra preset=paper reset.skills=3 xy_prior=true")
    metra.phi = make_linear_layer([[1, 0], [0, 1], [1, 1]])
    # Δφ = (2, 1, 3) and m = (-1/2, 1, -1/2).
    assert metra(make_segments([(0, 0), (2, 1)], skill=1)).item() == pytest.approx(-1.5, abs=1e-4)
    metra.compute_loss(torch.tensor([[[0.0, 0], [2, 1]]]), torch.tensor([1])).backward()
    # c = 1 - 14/3, so λ must grow. The weight of φ_0 on x has the gradient -2 (m_0 - 30 · 2 Δφ_0 / 3).
    assert metra.log_lambda.grad.item() == pytest.approx(-11 / 3, abs=1e-4)
    assert metra.phi.weight.grad[0, 0].item() == pytest.approx(81, abs=1e-2)


@pytest.mark.parametrize("method", ["dads", "metra"])
def test_segment_reward_is_independent_of_batch(method):
    term = make_reward_term(method, f"method={method}")
    replay = make_replay_buffer([make_turn(torch.randn(101, 4), skill) for skill in range(6)])
    indices = [0, 300, 599]
    expected = torch.cat([term(replay.get_segments(torch.tensor([index]), 3)) for index in indices])
    torch.testing.assert_close(term(replay.get_segments(torch.arange(600), 3))[indices], expected)


@pytest.mark.parametrize("method", ["diayn", "dads", "metra"])
@pytest.mark.slow
def test_baseline_learns_distinct_skills_on_point(method):
    overrides = f"preset=fast method={method} reset.skills=4 steps=12_800 learner.width=32 learner.batch_size=128"
    result = evaluate_agent(train_game(overrides).agent)
    final_positions = torch.tensor(result.skill_paths[0, :, -1])
    assert result.metrics["skill_reach"] > 0.5
    assert torch.pdist(final_positions).min() > 1
