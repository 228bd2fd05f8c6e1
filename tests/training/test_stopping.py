"""Signals, pauses within an iteration, and errors of the environment."""

import errno
import os
import resource
import signal
import subprocess
import zipfile
from contextlib import suppress
from pathlib import Path

import faulty_envs
import pytest
import torch
from helpers import (
    EXAMPLES,
    SMALL_PAPER_OVERRIDES,
    assert_nested_equal,
    copy_run_at_checkpoint,
    get_cli_error,
    load_final_state,
    read_metrics_without_times,
    start_process,
    wait_until,
)
from lightning import Callback

import lsr_lightning
from lsr_lightning.algorithms.sac import SAC
from lsr_lightning.cli import main
from lsr_lightning.errors import RunError
from lsr_lightning.runs.checkpoint import load_latest_checkpoint, save_checkpoint
from lsr_lightning.runs.run_directory import Run

CART = ["task=gym:faulty_envs:Cart-v0", "eval=false", "tracking=false"]
ENVIRONMENT = {"PYTHONPATH": f"{Path(faulty_envs.__file__).parent}{os.pathsep}{EXAMPLES}"}


@pytest.fixture(autouse=True)
def step_log():
    faulty_envs.STEP_LOG.clear()
    return faulty_envs.STEP_LOG


@pytest.mark.parametrize("overrides", ["preset=smoke steps=400", SMALL_PAPER_OVERRIDES])
def test_signal_stops_after_current_step_and_resumes_exactly(capsys, step_log, overrides):
    overrides = [*CART, *overrides.split(), "robots=1", "log_every=100"]
    with pytest.raises(SystemExit, match="143"):
        lsr_lightning.train(*overrides, "task_args.signal_at=283", out="run")
    assert (step_log.count("step"), load_final_state("run")["steps"]) == (283, 283)
    assert "SIGTERM received" in capsys.readouterr().err
    resumed, expected = lsr_lightning.resume("run"), lsr_lightning.train(*overrides)
    assert_nested_equal(load_final_state(resumed), load_final_state(expected))
    assert read_metrics_without_times(resumed) == read_metrics_without_times(expected)


@pytest.mark.parametrize("overrides", ["preset=smoke steps=600 vice=true", SMALL_PAPER_OVERRIDES])
def test_signal_cancels_updates_and_resumes_exactly(monkeypatch, overrides):
    overrides = ["task=point", "eval=false", "tracking=false", "cores=1", *overrides.split()]
    update = SAC.update
    calls = []

    class SignalingCallback(Callback):
        def on_train_start(self, trainer, module):
            def update_and_signal(sac, *arguments):
                calls.append(sac)
                if len(calls) == 7:
                    module.signals.received = signal.SIGTERM
                return update(sac, *arguments)

            patch.setattr(SAC, "update", update_and_signal)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        lsr_lightning.train(*overrides, out="run", callbacks=[SignalingCallback()])
    assert len(calls) == 7
    expected = load_final_state(lsr_lightning.train(*overrides))
    assert_nested_equal(load_final_state(lsr_lightning.resume("run")), expected)


def test_long_iteration_pauses_for_checkpoints_without_changing_result(monkeypatch):
    overrides = ["task=point", "preset=smoke", "steps=400", "tracking=false", "eval=false"]
    expected = lsr_lightning.train(*overrides)
    monkeypatch.setattr("lsr_lightning.game.reset_game._MIN_COLLECTION_SECONDS", -1)
    paused = lsr_lightning.train(*overrides, checkpoint_seconds=0, keep_checkpoints=999)
    assert len(paused.list_checkpoints()) == 101
    assert_nested_equal(load_final_state(paused), load_final_state(expected))
    assert read_metrics_without_times(paused) == read_metrics_without_times(expected)


def test_real_robot_is_not_reset_after_signal(step_log):
    overrides = [*CART, "preset=smoke", "task_args={variant: fails, signal_at: 30}", "steps=40", "out=run"]
    with pytest.raises(SystemExit):
        lsr_lightning.train(*overrides, on_intervention="faulty_envs:record_intervention")
    assert step_log == ["reset", *["step"] * 30]
    assert lsr_lightning.resume("run").result["interventions"] == 1
    assert step_log[31:] == ["intervention", "reset", *["step"] * 10]


def start_training(*overrides, **options):
    process = start_process(
        "train", *CART, "preset=smoke", "steps=1e9", "out=run", *overrides, env=os.environ | ENVIRONMENT, **options
    )
    wait_until(Path("run/config.yaml").exists, process)
    return process


@pytest.mark.slow
def test_signal_to_process_group_saves_async_envs():
    process = start_training("vector_env=async", start_new_session=True)
    wait_until(lambda: Run(Path("run")).read_metrics(), process)
    os.killpg(process.pid, signal.SIGINT)
    output = process.communicate(timeout=120)[0]
    assert (process.returncode, "Traceback" in output) == (130, False), output
    assert len(load_final_state("run")["ranks"][0]["worker"]["env"]["world"]["envs"]) == 4
    assert load_final_state("run")["steps"] >= 200


@pytest.mark.slow
def test_second_signal_aborts_blocked_step():
    process = start_training("robots=1", "task_args.delay=1000")
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
    assert process.returncode in (130, -signal.SIGINT)
    assert load_final_state("run")["steps"] == 0


@pytest.mark.slow
def test_closed_output_costs_no_training():
    process = start_training("steps=2000")
    process.stdout.close()
    assert (process.wait(timeout=120), Run(Path("run")).result["steps"]) == (0, 2000)


@pytest.mark.parametrize(
    ("target", "error"),
    [
        ((zipfile, "_EndRecData"), OSError(errno.EIO, "Input/output error")),
        ((zipfile.ZipFile, "testzip"), OSError(errno.ESTALE, "Stale file handle")),
        ((torch, "load"), RuntimeError("DefaultCPUAllocator: can't allocate memory")),
    ],
)
def test_transient_read_error_is_reported_and_renames_nothing(monkeypatch, smoke_run, target, error):
    def fail(*_, **__):
        raise error

    run = copy_run_at_checkpoint(smoke_run, 1, "run")
    before = run.list_checkpoints()
    monkeypatch.setattr(*target, fail)
    with pytest.raises(RunError, match=f"cannot read .*{error.args[-1]}"):
        lsr_lightning.resume(run)
    assert run.list_checkpoints() == before


def test_full_disk_is_reported_as_itself():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(RunError, match="File too large"):
            save_checkpoint({"weights": torch.zeros(1_000_000)}, Path("large.ckpt"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(Path().iterdir())


def test_failed_allocation_is_one_line(capsys, monkeypatch):
    monkeypatch.setattr(
        "lsr_lightning.data.ring_buffer.RingBuffer.extend", lambda *_: torch.empty(2**60, dtype=torch.uint8)
    )
    assert main(["train", "task=point", "preset=smoke", "tracking=false"]) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("lsr: out of memory")


def test_deeply_nested_key_is_rejected(capsys):
    assert "limit of 20 levels" in get_cli_error(capsys, "train", "task=point", "a." * 5000 + "b=1")


def test_gpu_generator_state_resumes_on_cpu(smoke_run):
    run = copy_run_at_checkpoint(smoke_run, 1, "run")
    path, checkpoint = load_latest_checkpoint(run)
    checkpoint["config"]["trainer"]["accelerator"] = "gpu"
    checkpoint["ranks"][0]["generators"] = dict.fromkeys(["reset", "forward"], torch.zeros(16, dtype=torch.uint8))
    save_checkpoint(checkpoint, path)
    assert lsr_lightning.resume(run, "trainer.accelerator=cpu", steps=1400, tracking=False).result["steps"] == 1400
