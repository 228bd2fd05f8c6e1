import numpy as np
import pytest
import torch
from helpers import make_experience, make_reward_term, make_segments, make_turn, train_game


def test_novelty_is_mean_squared_prediction_error():
    novelty = make_reward_term("novelty", "rewards.novelty.options.outputs=2")
    for network, output in [(novelty.target, [1.0, 2]), (novelty.predictor, [2.0, 5])]:
        network[-1].weight.data.zero_()
        network[-1].bias.data = torch.tensor(output)
    assert novelty(make_segments([[0, 0], [1, 1]])).item() == (1 + 9) / 2


@pytest.mark.parametrize("preset", ["smoke", "paper"])
def test_novelty_is_higher_in_unvisited_states(preset):
    novelty = make_reward_term("novelty", f"preset={preset} learner.batch_size=32 rewards.novelty.options.fit_share=1")
    visited_states = np.random.default_rng(0).uniform(0, 1, (200, 4)) * [1, 1, 0, 0]
    novelty.fit(make_experience(150, reset=[make_turn(visited_states)]))
    unvisited_reward = novelty(make_segments([[0, 0], [-2, -2], [3, -1]]))
    visited_reward = novelty(make_segments([[0, 0], [0.5, 0.5], [0.2, 0.7]]))
    assert unvisited_reward.min() > 3 * visited_reward.max()


def test_novelty_is_normalized_for_each_player_in_training():
    # With a constant predictor, the running std estimates the std over the replay buffer.
    game = train_game(
        "novelty=true rewards.novelty.options.lr=1e-12 rewards.task_novelty.options.lr=1e-12 "
        "steps=1000 warmup=900 overlap=false"
    )
    for player, name, weight in [("reset", "novelty", 0.3), ("forward", "task_novelty", 0.01)]:
        rewards = game.players[player].rewards
        replay = game.replays[player]
        segments = replay.get_recent_steps(len(replay))
        error = rewards.terms[name](segments).detach()
        assert not 0.5 < error.std() < 2  # or the test would pass without normalization
        _, metrics = rewards(segments)
        assert metrics[f"reward/{name}"].item() == pytest.approx(weight * (error.mean() / error.std()).item(), rel=0.15)
