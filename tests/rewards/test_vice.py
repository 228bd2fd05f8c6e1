import numpy as np
import pytest
import torch
from helpers import (
    assert_nested_equal,
    make_config,
    make_replay_buffer,
    make_reward_term,
    make_segments,
    make_turn,
    train_game,
)
from torch import nn

from lsr_lightning.errors import InputError
from lsr_lightning.game.builder import build_game
from lsr_lightning.rewards.prototypes import PrototypeClassifier, compute_cluster_centers
from lsr_lightning.rewards.vice import GoalClassifier, apply_mixup
from lsr_lightning.tasks.mujoco.dclaw import GOAL, DClaw, make_observations

PAPER_VICE_OVERRIDES = (
    "preset=paper steps=300 collect=50 reset.turn=10 forward.turn=10 learner.width=16 learner.batch_size=8 "
    "classifier.examples=20 classifier.updates_per_step=0.1"
)


def test_mixup_interpolates_inputs_and_labels_with_same_weight():
    labels = (torch.arange(200) < 100).float()
    inputs = torch.stack([3 * labels, 1 - labels], 1)
    mixed_inputs, mixed_labels = apply_mixup(inputs, labels, torch.Generator().manual_seed(0))
    torch.testing.assert_close(mixed_inputs, torch.stack([3 * mixed_labels, 1 - mixed_labels], 1))
    assert 70 < ((mixed_labels > 0) & (mixed_labels < 1)).sum() < 130


@pytest.mark.parametrize("logit", ["peaks", "mlp"])
def test_classifier_ranks_goal_above_distant_poses(logit):
    task = DClaw()
    rng = np.random.default_rng(0)
    config = make_config(f"classifier.logit={logit} classifier.width=32").classifier
    classifier = GoalClassifier(config, task, torch.tensor(task.goal_examples(50, rng)).float())
    replay = make_replay_buffer([make_turn(task.draw_starts(1000, rng))])
    classifier.update(replay, 200, torch.Generator().manual_seed(0))
    obs = torch.tensor(make_observations([GOAL, (0, 0, np.pi / 2), (0, 0, 0), (0.05, 0.05, -np.pi / 2)])).float()
    assert classifier(obs)[0] > classifier(obs)[1:].max() + 1
    assert classifier.distance(obs)[0] < 0.2 * classifier.distance(obs)[1]


def test_goal_classifier_term_is_logit_of_next_state():
    config = make_config("vice=true rewards.task.term=goal_classifier")
    game = build_game(config, goal_examples=torch.tensor([[1.0, 0, 0, 0]]))
    term = game.players["forward"].rewards.terms["task"]
    reward = term(make_segments([[9, 9], [4, 4], [1, 1]], reward=[7.0, 7.0]))
    # The initial logit is 2 - 2 · the distance to the example, and the goal state of `point` is xy / 3.
    assert reward[0].tolist() == pytest.approx([2 - 2 * 5 / 3, 2 - 2 * 1 / 3], abs=1e-5)


def test_goal_classifier_term_requires_vice():
    with pytest.raises(InputError, match=r"rewards\.task\.term=goal_classifier.*vice=true"):
        make_reward_term("task", "rewards.task.term=goal_classifier", "forward")


def test_prototype_logit_matches_hand_computation():
    classifier = PrototypeClassifier(torch.tensor([[0.0, 0], [10, 0]]), nn.Identity())
    # The initial logit is 2 - 2 · the distance to the nearest prototype.
    assert classifier(torch.tensor([[3.0, 4], [10, 1]]))[:, 0].tolist() == pytest.approx([-8, 0], abs=1e-5)


@pytest.mark.parametrize("means", [[[1, 1]], [[-2, 0], [2, 0]], [[-2, 0], [0, 3], [2, 0]]])
def test_cluster_centers_match_means_of_examples(means):
    means = torch.tensor(means).float()
    centers = compute_cluster_centers(means.repeat(60, 1) + 0.1 * torch.randn(60 * len(means), 2))
    torch.testing.assert_close(centers[centers[:, 0].argsort()], means, atol=0.05, rtol=0)


def test_cluster_centers_lie_on_ring_of_examples():
    angle = torch.rand(200) * 2 * np.pi
    centers = compute_cluster_centers(torch.stack([angle.cos(), angle.sin()], 1) + 0.02 * torch.randn(200, 2))
    assert len(centers) == 32
    assert (centers.norm(dim=1) - 1).abs().max() < 0.05


def test_prototype_classifier_loads_other_prototype_count():
    source = PrototypeClassifier(torch.zeros(1, 2), nn.Identity())
    classifier = PrototypeClassifier(torch.tensor([[0.0, 0], [10, 0]]), nn.Identity())
    classifier.load_state_dict(source.state_dict())
    assert classifier.centers.tolist() == [[0, 0]]


class NanRewardDClaw(DClaw):
    def reward(self, move):
        return np.full(len(move.failed), np.nan)

    def distance(self, obs):
        return torch.full(obs.shape[:-1], torch.nan)


@pytest.mark.parametrize("overrides", ["steps=600", PAPER_VICE_OVERRIDES], ids=["smoke", "paper"])
@pytest.mark.slow
def test_vice_training_is_independent_of_true_reward(overrides):
    nan_game = train_game(f"task=dclaw {overrides}", NanRewardDClaw())
    game = train_game(f"task=dclaw {overrides}")
    assert all(algorithm.update_count > 0 for player in nan_game.players.values() for algorithm in player.algorithms)
    assert_nested_equal(nan_game.state_dict(), game.state_dict())
    assert_nested_equal(nan_game.rank_state_dict(), game.rank_state_dict())
