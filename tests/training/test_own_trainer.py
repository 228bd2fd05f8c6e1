"""Both modules under a user's own Lightning Trainer."""

import csv
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_nested_equal, load_final_state, start_process
from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

import lsr_lightning
from lsr_lightning import MetaController, ResetGame
from lsr_lightning.errors import InputError, RunError
from lsr_lightning.evaluation.navigation import NavigationEvaluator

OBS = np.array([1.0, -2, 0.5, 0])


def make_trainer(**options):
    defaults = {
        "accelerator": "cpu",
        "logger": False,
        "enable_checkpointing": any(isinstance(c, ModelCheckpoint) for c in options.get("callbacks", ())),
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    return Trainer(**defaults | options)


def read_logged_values(logger, key):
    with Path(logger.log_dir, "metrics.csv").open() as file:
        return {int(row["step"]): float(row[key]) for row in csv.DictReader(file) if row[key]}


@pytest.fixture(params=[ResetGame, MetaController])
def make_module(request, smoke_run, monkeypatch):
    """Either module has 100 env steps in an iteration, and 3 iterations in an epoch."""
    settings = {"task": "point", "preset": "smoke", "eval_every": 300}
    if request.param is MetaController:
        settings |= {"task": "waypoints", "skills": smoke_run, "robots": 4, "skill_steps": 25, "episode_steps": 500}
        monkeypatch.setattr(sys.modules[NavigationEvaluator.__module__], "EPISODE_STEPS", 50)
    return lambda **overrides: request.param.from_settings(**settings | overrides)


def test_max_steps_counts_iterations_and_replaces_default_steps(make_module):
    module = make_module(eval=False)
    iteration_count = module.config.steps // 100 + 2
    trainer = make_trainer(max_steps=iteration_count)
    trainer.fit(module)
    assert (trainer.global_step, module.env_steps) == (iteration_count, 100 * iteration_count)


def test_explicit_steps_end_training_before_max_steps(make_module):
    trainer = make_trainer(max_steps=50)
    trainer.fit(make_module(steps=400, eval=False))
    assert trainer.global_step == 4


def test_max_epochs_and_max_time_stop_training(make_module):
    trainer = make_trainer(max_epochs=2)
    trainer.fit(make_module(eval=False))
    assert trainer.global_step == 6
    trainer = make_trainer(max_time={"seconds": 0})
    trainer.fit(make_module(eval=False))
    assert trainer.global_step <= 1


def test_logger_receives_metrics_evaluations_rates_and_hyperparameters(make_module):
    logger = CSVLogger("logs")
    module = make_module(steps=1000)
    make_trainer(max_steps=7, logger=logger, log_every_n_steps=1, callbacks=[LearningRateMonitor()]).fit(module)
    assert read_logged_values(logger, "steps") == {step: 100 * (step + 1) for step in range(7)}
    assert list(read_logged_values(logger, "success")) == [2, 5, 6]
    rates = list(read_logged_values(logger, "lr-Adam").values())
    assert rates[0] == pytest.approx(1e-3)
    assert rates[-1] < 0.8e-3
    assert "preset: smoke" in Path(logger.log_dir, "hparams.yaml").read_text()


def test_val_check_interval_replaces_eval_every(make_module):
    logger = CSVLogger("logs")
    make_trainer(max_steps=8, val_check_interval=4, logger=logger).fit(make_module())
    assert list(read_logged_values(logger, "success")) == [3, 7]


def test_early_stopping_ends_fit_without_improvement(make_module):
    trainer = make_trainer(max_steps=30, callbacks=[EarlyStopping("success", mode="max", patience=1, min_delta=2)])
    trainer.fit(make_module())
    assert trainer.global_step == 6


@pytest.mark.parametrize("name", ["steps/2.ckpt", "steps/6.ckpt", "epochs/6.ckpt", "own.ckpt"])
def test_fit_from_checkpoint_continues_exactly(make_module, name):
    options = {"filename": "{step}", "auto_insert_metric_name": False, "save_top_k": -1}
    callbacks = [ModelCheckpoint("steps", every_n_train_steps=2, **options), ModelCheckpoint("epochs", **options)]
    trainer = make_trainer(max_steps=6, callbacks=callbacks)
    module = make_module()
    trainer.fit(module)
    trainer.save_checkpoint("own.ckpt")
    make_trainer(max_steps=4, limit_val_batches=0).fit(module)  # a second fit continues in the same envs

    resumed = make_module()
    trainer = make_trainer(max_steps=10, callbacks=[EarlyStopping("success", patience=99)])
    with pytest.warns(UserWarning, match="callbacks used to create the checkpoint"):
        trainer.fit(resumed, ckpt_path=name)
    assert (trainer.global_step, resumed.env_steps) == (10, 1000)
    assert_nested_equal(resumed.state_dict(), module.state_dict())
    assert_nested_equal(resumed.rank_state_dict(), module.rank_state_dict())


@pytest.mark.parametrize("weights_only", [False, True])
def test_saved_checkpoint_loads_and_validates_identically(make_module, weights_only):
    module = make_module()
    trainer = make_trainer(max_steps=6, limit_val_batches=0)
    trainer.fit(module)
    trainer.save_checkpoint("own.ckpt", weights_only=weights_only)
    expected = make_trainer().validate(module, verbose=False)
    assert "success" in expected[0]

    loaded = type(module).load_from_checkpoint("own.ckpt")
    assert_nested_equal(loaded.state_dict(), module.state_dict())
    assert make_trainer().validate(loaded, verbose=False) == expected
    assert make_trainer().validate(make_module(seed=1), ckpt_path="own.ckpt", verbose=False) == expected
    np.testing.assert_array_equal(lsr_lightning.load("own.ckpt").skill(1, OBS, OBS), module.agent.skill(1, OBS, OBS))

    make_trainer(max_steps=2, limit_val_batches=0).fit(loaded)
    assert loaded.env_steps == 200


def test_checkpoint_restores_task_normalizers():
    settings = {"task": "gym:Pendulum-v1", "preset": "smoke", "eval": False}
    module = ResetGame.from_settings(**settings)
    trainer = make_trainer(max_steps=4)
    trainer.fit(module)
    trainer.save_checkpoint("own.ckpt")
    resumed = ResetGame.from_settings(**settings)
    make_trainer(max_steps=4).fit(resumed, ckpt_path="own.ckpt")
    for other in (resumed, ResetGame.load_from_checkpoint("own.ckpt")):
        np.testing.assert_array_equal(other.agent.act(OBS[:3]), module.agent.act(OBS[:3]))


def test_own_trainer_matches_train_function(smoke_run):
    module = ResetGame.from_settings(task="point", preset="smoke")
    make_trainer(max_epochs=-1, limit_val_batches=0).fit(module)
    assert_nested_equal(module.state_dict(), load_final_state(smoke_run)["state_dict"])


def test_unsupported_setups_are_rejected(smoke_run):
    module = ResetGame.from_settings(task="point", preset="smoke", robots=2)
    with pytest.raises(InputError, match=r"set learner\.precision"):
        make_trainer(max_steps=1, precision="bf16-mixed").fit(module)
    with pytest.raises(InputError, match="trained with robots=4, not 2"):
        make_trainer(max_steps=1).fit(module, ckpt_path=smoke_run.list_checkpoints()[0])
    with pytest.raises(InputError, match="MetaController cannot load the checkpoint of a train run"):
        MetaController.load_from_checkpoint(smoke_run.list_checkpoints()[0])


def test_train_with_early_stopping_leaves_usable_run(capsys):
    callbacks = [EarlyStopping("success", mode="max", patience=1, min_delta=2)]
    run = lsr_lightning.train(task="point", preset="smoke", eval_every=300, tracking=False, callbacks=callbacks)
    assert (run.result["steps"], load_final_state(run)["steps"]) == (600, 600)
    assert "a callback stopped the run at step 600" in capsys.readouterr().out
    assert MetaController.from_settings(task="waypoints", preset="smoke", skills=run).agent.num_skills == 10
    assert lsr_lightning.resume(run).result["steps"] == 1200
    assert [record["steps"] for record in run.read_metrics() if "success" in record] == [300, 600, 900, 1200]


def test_stop_at_success_stops_at_first_evaluation_that_meets_it(monkeypatch):
    successes = iter([0.25, 0.5, 1.0])
    evaluate = ResetGame.evaluate

    def evaluate_with_next_success(module):
        result = evaluate(module)
        result.metrics["success"] = next(successes)
        return result

    monkeypatch.setattr(ResetGame, "evaluate", evaluate_with_next_success)
    run = lsr_lightning.train(task="point", preset="smoke", eval_every=300, tracking=False, stop_at_success=0.5)
    assert (run.result["steps"], run.result["success"], load_final_state(run)["steps"]) == (600, 0.5, 600)


def test_stop_at_success_requires_evaluations_with_success():
    with pytest.raises(InputError, match="needs eval=true and eval_every above 0"):
        lsr_lightning.train(task="point", preset="smoke", stop_at_success=0.5)
    with pytest.raises(RunError, match="reports no `success`"):
        lsr_lightning.train(task="gym:Pendulum-v1", preset="smoke", eval_every=100, tracking=False, stop_at_success=1)


@pytest.mark.slow
def test_own_ddp_trainer_keeps_ranks_identical():
    Path("script.py").write_text(
        "import lightning, torch, lsr_lightning\n"
        "module = lsr_lightning.ResetGame.from_settings(task='point', preset='smoke')\n"
        "trainer = lightning.Trainer(accelerator='cpu', devices=2, strategy='ddp', max_steps=5)\n"
        "trainer.fit(module)\n"
        "trainer.save_checkpoint('own.ckpt')\n"
        "torch.save(module.state_dict(), f'rank-{trainer.global_rank}.pt')\n"
        "trainer.strategy.barrier()\n"
    )
    process = start_process("script.py", command=[sys.executable])
    output = process.communicate(timeout=180)[0]
    assert process.returncode == 0, output
    assert_nested_equal(torch.load("rank-0.pt"), torch.load("rank-1.pt"))
    checkpoint = torch.load("own.ckpt")
    assert (checkpoint["steps"], len(checkpoint["ranks"])) == (5 * 2 * 100, 2)
    assert checkpoint["state_dict"]["reset_player.algorithms.0._extra_state"] > 0
