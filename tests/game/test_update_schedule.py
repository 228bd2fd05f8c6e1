"""Settings and runs in which a player is never updated."""

from pathlib import Path

import pytest
from helpers import get_cli_error, make_config, train_game

import lsr_lightning
from lsr_lightning.errors import InputError, RunError
from lsr_lightning.game.builder import build_game
from lsr_lightning.game.update_schedule import validate_update_schedule


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("task=point robots=256", "gives the reset player no gradient update"),
        ("task=gym:Pendulum-v1 steps=4000", "gives the reset player no gradient update"),
        ("task=point forward.turn=5000", "gives the forward player no gradient update"),
        ("task=point reset_every=80", "before the forward player's turn"),
    ],
)
def test_train_rejects_settings_without_updates(capsys, overrides, message):
    assert message in get_cli_error(capsys, "train", *overrides.split())
    assert not Path("runs").exists()


@pytest.mark.parametrize("overrides", ["", "overlap=false warmup=0", "warmup=0 learner.batch_size=200 homing=3"])
def test_update_schedule_threshold_matches_first_actor_update(overrides):
    game = build_game(make_config(overrides))

    def is_accepted(steps):
        try:
            validate_update_schedule(make_config(f"{overrides} steps={steps} require_updates=true"), game)
        except InputError:
            return False
        return True

    def count_min_updates(steps):
        players = train_game(f"{overrides} steps={steps}").players.values()
        return min(player.algorithms[0].update_count for player in players)

    min_steps = next(filter(is_accepted, range(100, 2000, 100)))
    # The actor is updated at every second update.
    assert count_min_updates(min_steps - 100) < 2 <= count_min_updates(min_steps)


def test_train_fails_if_player_never_gets_turn():
    overrides = ["task=gym:faulty_envs:Cart-v0", "task_args.variant=terminates", "preset=smoke", "steps=400"]
    with pytest.raises(RunError, match="the forward player was never updated"):
        lsr_lightning.train(*overrides, require_updates=True, eval=False, tracking=False)
