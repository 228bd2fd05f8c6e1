import numpy as np
import pytest
import torch
from helpers import make_config, make_game, make_replay_buffer, make_segments, make_turn, train_game

from lsr_lightning.algorithms import SAC
from lsr_lightning.errors import InputError
from lsr_lightning.game.augmentation import relocate_steps
from lsr_lightning.game.player import Player
from lsr_lightning.tasks import make_task


class ConstantRewardPlayer(Player):
    def score(self, steps):
        transitions, metrics = super().score(steps)
        transitions = transitions._replace(reward=torch.full_like(transitions.reward, 7))
        return transitions, metrics | {"constant": torch.tensor(7.0)}


class RecordingPlayer(Player):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.sampled_skills = []

    def score(self, steps):
        self.sampled_skills.append(steps.skill.unique().tolist())
        return super().score(steps)


class RecordingSAC(SAC):
    def __init__(self, context, options):
        super().__init__(context, options)
        self.batches = []

    def update(self, batch, generator):
        self.batches.append(batch)
        return super().update(batch, generator)


RECORDING_OVERRIDES = f"steps=600 reset.algorithm={__name__}:RecordingSAC forward.algorithm={__name__}:RecordingSAC"


def get_recorded_values(player, field):
    """Returns the `field` of every batch that `player` learned from, [updates, batch size]."""
    return torch.stack([getattr(batch, field) for batch in player.algorithms[0].batches])


def test_player_subclass_score_supplies_rewards_and_metrics():
    game = make_game(f"{RECORDING_OVERRIDES} reset.player={__name__}:ConstantRewardPlayer")
    while not game.is_finished:
        metrics = game.training_step()
    assert (get_recorded_values(game.players["reset"], "reward") == 7).all()
    assert (get_recorded_values(game.players["forward"], "reward") != 7).all()
    assert metrics["reset/constant"] == [7]
    assert "forward/constant" not in metrics


def test_player_setting_rejects_other_class():
    with pytest.raises(InputError, match=r"reset\.player=.* is not a subclass"):
        make_game(f"reset.player={__name__}:RecordingSAC")


def test_learner_overrides_apply_to_one_player():
    game = train_game(
        f"{RECORDING_OVERRIDES} learner.n_step=1 learner.gamma=0.75 "
        "reset.learner.gamma=0.5 reset.learner.batch_size=8 reset.learner.buffer_size=50 reset.learner.width=12 "
        "reset.learner.temperature=0.3 reset.learner.entropy=null"
    )
    reset_discounts = get_recorded_values(game.players["reset"], "discount")
    assert reset_discounts.shape[1] == 8
    assert (reset_discounts == 0.5).all()
    assert game.players["reset"].rewards.context.gamma == 0.5
    assert len(game.replays["reset"]) == 50
    assert game.agent.policies["reset"].actors[0].network[0].out_features == 12
    assert game.players["reset"].algorithms[0].log_alpha.exp().item() == pytest.approx(0.3)

    forward_discounts = get_recorded_values(game.players["forward"], "discount")
    assert forward_discounts.shape[1] == 32
    assert (forward_discounts == 0.75).all()
    assert len(game.replays["forward"]) == 360  # 3 turns of 30 steps in 4 envs
    assert game.agent.policies["forward"].actors[0].network[0].out_features == 32
    assert game.players["forward"].algorithms[0].log_alpha.exp().item() < 0.0999  # tuned, from 0.1


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("gama=0.5", r"reset\.learner\.gama"),
        ("gamma=2", r"reset\.learner\.gamma"),
        ("updates_per_step=1", r"reset\.update_share"),
    ],
)
def test_learner_overrides_are_validated(override, message):
    with pytest.raises(InputError, match=message):
        make_config(f"reset.learner.{override}")


def test_separate_skills_train_on_own_transitions():
    game = train_game(f"reset.skills=2 reset.separate=true reset.relabel=0 reset.player={__name__}:RecordingPlayer")
    player = game.players["reset"]
    assert player.sampled_skills[:4] == [[0], [1], [0], [1]]
    obs = np.array([1.0, 2, 0, 0])
    actions = game.agent.skill([0, 1], obs, obs)
    for skill, algorithm in enumerate(player.algorithms):
        state = player.encoder(torch.zeros(1, 4), torch.tensor([skill]))
        np.testing.assert_allclose(actions[skill], algorithm.actor(state)[0].detach(), atol=0.01)


def test_relocated_steps_keep_their_motion_and_cover_the_initial_states():
    steps = make_replay_buffer([make_turn([[50 + index, 7, 1, 0] for index in range(9)])]).sample(
        400, 2, torch.Generator()
    )
    motion = steps.obs - steps.start
    relocate_steps(steps, make_task("point"), 0.25, torch.Generator())
    torch.testing.assert_close(steps.obs - steps.start, motion)
    distance = steps.obs[:, 0, :2].norm(dim=1)
    assert (distance <= 6).sum() == 100
    assert distance[distance <= 6].mean() == pytest.approx(3, abs=0.6)


@pytest.mark.parametrize(("term", "is_relocated"), [("progress", True), ("task", False)])
def test_relocation_skips_rewards_that_depend_on_the_recorded_position(term, is_relocated):
    player = make_game(f"forward.relocate=1 rewards.task.term={term}").players["forward"]
    steps = player._transform(make_segments([[20, 0], [21, 0]]), torch.Generator())
    assert (float(steps.obs[0, 0, :2].norm()) <= 6) == is_relocated
