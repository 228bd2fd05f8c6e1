import errno
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    CHECKPOINT_EVERY_ITERATION,
    SMALL_PAPER_OVERRIDES,
    assert_nested_equal,
    copy_run_at_checkpoint,
    get_cli_error,
    load_final_state,
    read_metrics_without_times,
    start_process,
    wait_until,
)

import lsr_lightning
from lsr_lightning.cli import main
from lsr_lightning.runs.checkpoint import load_latest_checkpoint
from lsr_lightning.runs.loading import evaluate_source
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.tracking import mlflow_store


@pytest.mark.parametrize(
    "overrides",
    [
        "task=ant preset=smoke learner.buffer_size=300",
        f"task=point {SMALL_PAPER_OVERRIDES}",
        pytest.param("task=point preset=smoke rewards.adversary.term=forward_value", marks=pytest.mark.slow),
        pytest.param("task=point preset=smoke rewards.adversary.term=learnability", marks=pytest.mark.slow),
        pytest.param(
            "task=gym:HalfCheetah-v5 preset=smoke turn_schedule_options.max_distance=0", marks=pytest.mark.slow
        ),
        pytest.param("task=dclaw preset=smoke method=lnt safety=1 learner.buffer_size=300", marks=pytest.mark.slow),
    ],
)
def test_resume_is_exact_from_start_warmup_mid_turn_and_wrapped_buffer(overrides):
    uninterrupted_run = lsr_lightning.train(
        *overrides.split(),
        *CHECKPOINT_EVERY_ITERATION,
        out="uninterrupted_run",
        eval="paper" in overrides,
        tracking=False,
    )
    for checkpoint_index in (0, 1, 4, 9):
        resumed = lsr_lightning.resume(
            copy_run_at_checkpoint(uninterrupted_run, checkpoint_index, f"cut-{checkpoint_index}")
        )
        assert_nested_equal(load_final_state(resumed), load_final_state(uninterrupted_run))
        assert read_metrics_without_times(resumed) == read_metrics_without_times(uninterrupted_run)


def test_transfer_resumes_exactly(smoke_run):
    uninterrupted_run = lsr_lightning.transfer(
        *CHECKPOINT_EVERY_ITERATION,
        task="waypoints",
        preset="smoke",
        skills=smoke_run,
        out="uninterrupted_run",
        eval=False,
    )
    assert_nested_equal(
        load_final_state(lsr_lightning.resume(copy_run_at_checkpoint(uninterrupted_run, 8, "cut"))),
        load_final_state(uninterrupted_run),
    )


@pytest.mark.slow
def test_result_depends_on_seed_but_not_on_intervals(smoke_run):
    run = lsr_lightning.train(*CHECKPOINT_EVERY_ITERATION, task="point", preset="smoke", eval_every=300, log_every=1)
    assert_nested_equal(load_final_state(run), load_final_state(smoke_run))
    other = load_final_state(lsr_lightning.train(task="point", preset="smoke", seed=1))
    assert not torch.equal(
        *(state["ranks"][0]["worker"]["env"]["world"]["physics"] for state in (other, load_final_state(run)))
    )


@pytest.mark.slow
def test_moved_run_resumes_to_new_total_in_same_mlflow_run(monkeypatch):
    first = lsr_lightning.train(task="point", preset="smoke", steps=660, out="first", register="longer")
    run_id = load_latest_checkpoint(first)[1]["mlflow_run"]
    Path("elsewhere").mkdir()
    first.path.rename("elsewhere/moved")
    monkeypatch.chdir("elsewhere")
    assert main(["resume", "moved", "steps=1.2e3"]) == 0
    assert main(["resume", "moved"]) == 0  # nothing is left to do
    uninterrupted_run = lsr_lightning.train(task="point", preset="smoke", schedule_steps=660)
    assert_nested_equal(load_final_state("moved"), load_final_state(uninterrupted_run))
    assert len(Run(Path("moved")).list_checkpoints()) == 2

    client, _ = mlflow_store.connect()
    run = client.get_run(run_id)
    assert (run.info.status, run.data.tags["resumed.steps"]) == ("FINISHED", "1200")
    assert [point.step for point in client.get_metric_history(run_id, "success")] == [660, 1200]
    assert [evaluate_source(f"models:/longer/{version}")["steps"] for version in (1, "latest", 2)] == [
        660,
        1200,
        1200,
    ]


def test_transfer_from_unfinished_run_requires_checkpoint_path(capsys, smoke_run):
    run = copy_run_at_checkpoint(smoke_run, 0, "run")
    assert "only 0 of its 1,200 steps" in get_cli_error(capsys, "transfer", "task=maze", "skills=run")
    skills = run.list_checkpoints()[0]
    transfer_run = lsr_lightning.transfer(task="waypoints", preset="smoke", steps=200, skills=skills, eval=False)
    assert transfer_run.result["steps"] == 200
    expected = lsr_lightning.load(skills).skill(1, np.ones(4), np.zeros(4))
    np.testing.assert_array_equal(lsr_lightning.load(transfer_run).skill(1, np.ones(4), np.zeros(4)), expected)


def test_resume_rejects_invalid_overrides_and_directories(capsys, smoke_run):
    assert "already taken 1200" in get_cli_error(capsys, "resume", smoke_run.path, "steps=100")
    assert "learner cannot change" in get_cli_error(capsys, "resume", smoke_run.path, "learner.buffer_size=9000")
    assert "has 1 rank" in get_cli_error(capsys, "resume", smoke_run.path, "trainer.devices=2")
    assert "holds no checkpoint" in get_cli_error(capsys, "resume", ".")
    with smoke_run.acquire_lock():
        assert "another process" in get_cli_error(capsys, "resume", smoke_run.path)


@pytest.mark.parametrize("damage", ["truncated", "one bit"])
def test_corrupt_checkpoint_falls_back_to_previous(capsys, smoke_run, damage):
    run = copy_run_at_checkpoint(smoke_run, 1, "run")
    data = bytearray(run.list_checkpoints()[0].read_bytes())
    data[data.find(load_final_state(run)["ranks"][0]["worker"]["env"]["world"]["physics"].numpy().tobytes()) + 9] ^= 1
    run.list_checkpoints()[0].write_bytes(data[:5000] if damage == "truncated" else data)
    (run.path / "metrics.jsonl").write_bytes(b'\0\0\0\n{"steps": 2')
    lsr_lightning.resume(run)
    assert "is damaged; using the checkpoint before it" in capsys.readouterr().err
    assert_nested_equal(load_final_state(run), load_final_state(smoke_run))


class PicklePayload:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


def test_foreign_and_newer_checkpoints_are_rejected(capsys):
    torch.save({"format": 99}, "newer.ckpt")
    assert "has checkpoint format 99" in get_cli_error(capsys, "eval", "newer.ckpt")
    torch.save({"format": 1, "agent": PicklePayload()}, "pickled.ckpt")
    assert "not a checkpoint" in get_cli_error(capsys, "eval", "pickled.ckpt")
    assert not Path("executed").exists()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EACCES])
def test_failed_save_fails_run_and_keeps_last_checkpoint(capsys, monkeypatch, smoke_run, code):
    def save(_, file):
        file.write(b"half of it")
        raise OSError(code, os.strerror(code))

    run = copy_run_at_checkpoint(smoke_run, 1, "run")
    monkeypatch.setattr(torch, "save", save)
    assert main(["resume", "run", "steps=1400"]) == 1
    assert os.strerror(code) in capsys.readouterr().err.splitlines()[-1]
    assert_nested_equal(load_final_state(run), load_final_state(smoke_run))
    assert len(list(run.path.glob("checkpoints/*"))) == 2


@pytest.mark.parametrize(
    "name",
    ["SIGTERM", *(pytest.param(name, marks=pytest.mark.slow) for name in ("SIGKILL", "SIGINT", "SIGHUP", "SIGUSR1"))],
)
def test_signaled_process_resumes_exactly_in_new_process(name):
    overrides, number = ["task=point", "preset=smoke", "schedule_steps=5000"], getattr(signal, name)
    interval = f"checkpoint_seconds={0 if name == 'SIGKILL' else 60}"
    # Under nohup, the child would inherit an ignored SIGHUP, and checkpoint_index it so.
    process = start_process(
        "train",
        *overrides,
        "steps=1e9",
        "out=my run",
        interval,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    wait_until(lambda: len(Run(Path("my run")).read_metrics()) > 2, process)
    process.send_signal(number)
    output = process.communicate()[0]
    if name != "SIGKILL":
        assert process.returncode == 128 + number
        assert output.endswith("lsr resume 'my run'\n")
    steps = load_final_state("my run")["steps"]
    assert steps >= 500
    resumed = lsr_lightning.resume("my run", steps=steps + 300)
    assert_nested_equal(load_final_state(resumed), load_final_state(lsr_lightning.train(*overrides, steps=steps + 300)))


@pytest.mark.parametrize("eval_every", [0, 300])
def test_signal_interrupts_evaluation(monkeypatch, smoke_run, eval_every):
    def raise_signal(*_):
        signal.raise_signal(signal.SIGTERM)
        pytest.fail("the evaluation went on")

    with monkeypatch.context() as patch:
        patch.setattr("lsr_lightning.evaluation.evaluator.evaluate_agent", raise_signal)
        with pytest.raises(SystemExit, match="143"):
            lsr_lightning.train(task="point", preset="smoke", eval_every=eval_every, out="run")
    assert load_final_state("run")["steps"] == (eval_every or 1200)
    run = lsr_lightning.resume("run")
    assert_nested_equal(load_final_state(run), load_final_state(smoke_run))
    interval = eval_every or 1200
    evaluated_steps = [record["steps"] for record in run.read_metrics() if "coverage" in record]
    assert evaluated_steps == list(range(interval, 1201, interval))
