"""Tune the learner with Optuna, which prunes weak trials through a callback: python optuna_search.py [key=value ...]"""

import sys

import optuna
from lightning import Callback

import lsr_lightning

METRIC = "skill_reach"


class PruningCallback(Callback):
    """Reports each evaluation to `trial`, and ends the run if Optuna prunes it."""

    def __init__(self, trial):
        self.trial = trial

    def on_validation_end(self, trainer, module):
        self.trial.report(trainer.callback_metrics[METRIC].item(), step=trainer.current_epoch)
        if self.trial.should_prune():
            raise optuna.TrialPruned


def run_search(*overrides, trial_count=10, pruner=None):
    def objective(trial):
        run = lsr_lightning.train(
            "task=point",
            "steps=24000",
            "eval_every=8000",
            f"reset.lr={trial.suggest_float('reset.lr', 1e-5, 1e-2, log=True)}",
            f"learner.n_step={trial.suggest_int('learner.n_step', 1, 5)}",
            *overrides,
            tracking=False,
            callbacks=[PruningCallback(trial)],
        )
        return run.result[METRIC]

    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=pruner or optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    study.optimize(objective, n_trials=trial_count)
    return study


if __name__ == "__main__":
    print(run_search(*sys.argv[1:]).best_params)
