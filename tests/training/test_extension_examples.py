"""The examples of a user's own Trainer, algorithm, turn schedule and hyperparameter search."""

import numpy as np
import optuna
import optuna_search
import own_trainer
import pytest
from helpers import (
    CHECKPOINT_EVERY_ITERATION,
    EXAMPLES,
    assert_nested_equal,
    copy_run_at_checkpoint,
    load_final_state,
    make_game,
)

import lsr_lightning


def test_own_trainer_example_reloads_best_checkpoint():
    path, metrics = own_trainer.train_point("preset=smoke", "eval_every=300", max_steps=9)
    logged = np.genfromtxt("logs/lightning_logs/version_0/metrics.csv", delimiter=",", names=True)["skill_reach"]
    evaluations = logged[~np.isnan(logged)][:3]
    assert f"epoch={evaluations.argmax()}" in path
    assert metrics["skill_reach"] == pytest.approx(evaluations.max())


def test_optuna_example_prunes_through_callback():
    class SecondTrialPruner(optuna.pruners.BasePruner):
        def prune(self, study, trial):
            return trial.number == 1

    overrides = ("preset=smoke", "steps=600", "eval_every=300")
    complete, pruned = optuna_search.run_search(*overrides, trial_count=2, pruner=SecondTrialPruner()).trials
    assert (complete.state.name, list(complete.intermediate_values)) == ("COMPLETE", [0, 1])
    assert complete.value == pytest.approx(complete.intermediate_values[1])
    assert (pruned.state.name, list(pruned.intermediate_values)) == ("PRUNED", [0])


@pytest.mark.slow
def test_td3_example_learns_point():
    result = lsr_lightning.train(
        task="point", method=EXAMPLES / "td3.yaml", steps=24_000, eval_every=0, tracking=False
    ).result
    assert result["success"] > 0.9
    assert result["skill_reach"] > 5


@pytest.mark.parametrize("method", ["td3.yaml", "handover.yaml"])
def test_example_method_resumes_exactly_and_loads(method):
    settings = {"task": "point", "preset": "smoke", "method": EXAMPLES / method, "eval": False, "tracking": False}
    run = lsr_lightning.train(*CHECKPOINT_EVERY_ITERATION, **settings)
    resumed = lsr_lightning.resume(copy_run_at_checkpoint(run, 7, "copy"))
    assert_nested_equal(load_final_state(resumed), load_final_state(run))
    np.testing.assert_array_equal(lsr_lightning.load(resumed).act(np.ones(4)), lsr_lightning.load(run).act(np.ones(4)))


def test_handover_example_starts_docking_turns_within_radius():
    game = make_game(f"method={EXAMPLES / 'handover.yaml'} steps=2400")
    while not game.is_finished:
        game.training_step()
    start_distances = game.replays["docking"].data["start"][:, :2].norm(dim=1)
    assert len(start_distances) >= 20
    assert start_distances.max() < 0.5
    assert game.players["docking"].algorithms[0].update_count > 0
