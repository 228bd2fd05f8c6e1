import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_nested_equal, get_cli_error, load_final_state, make_config
from lightning.pytorch.loggers import CSVLogger

import lsr_lightning
from lsr_lightning.cli import main
from lsr_lightning.errors import RunError
from lsr_lightning.evaluation.task_evaluation import evaluate_agent
from lsr_lightning.rewards.linear_skill import LinearSkillReward
from lsr_lightning.runs.checkpoint import load_latest_checkpoint
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.tasks.mujoco.ant import Ant
from lsr_lightning.tracking import mlflow_store
from lsr_lightning.training import launch
from lsr_lightning.training.modules import ResetGame

SMOKE = ["train", "task=point", "preset=smoke"]


@pytest.mark.figures
def test_train_prints_progress_summary_and_next_command(capsys):
    assert main([*SMOKE, "steps=1e3"]) == 0
    output = capsys.readouterr()
    assert " steps/s, success=" in output.err
    assert "skill_reach" in output.out
    assert output.out.endswith("lsr transfer task=maze skills=runs/point\n")
    assert {"curves.png", "skills.png"} <= {path.name for path in Path("runs/point/figures").iterdir()}

    assert main(["eval", "runs/point", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    result = json.loads(Path("runs/point/result.json").read_text())
    assert printed | {"seconds": 0} == result | {"seconds": 0}
    assert {"success", "skill_distance", "skill_reach", "coverage", "steps", "seconds", "interventions"} < {*result}
    assert result["steps"] == 1000

    assert lsr_lightning.train(*SMOKE[1:], steps=6).result["steps"] == 4  # never more than was asked for
    assert Path("runs/point-2/result.json").exists()


@pytest.mark.slow
def test_fp32_results_match_across_core_counts_and_after_loading():
    overrides = ["task=ant", "preset=smoke", "learner.precision=fp32"]
    one, four = (lsr_lightning.train(*overrides, cores=cores) for cores in (1, 4))
    assert_nested_equal(load_final_state(one.path), load_final_state(four.path))
    assert evaluate_agent(lsr_lightning.load(one.path)).metrics.items() <= one.result.items()


def test_train_rejects_used_output_directory(capsys, smoke_run):
    before = {path: path.read_bytes() for path in smoke_run.path.rglob("*") if path.is_file()}
    assert "already holds a run" in get_cli_error(capsys, *SMOKE, f"out={smoke_run.path}")
    assert before == {path: path.read_bytes() for path in smoke_run.path.rglob("*") if path.is_file()}
    Path("config.yaml").write_text("mine")
    assert "already holds config.yaml" in get_cli_error(capsys, *SMOKE, "out=.")
    assert "is a file" in get_cli_error(capsys, *SMOKE, "out=config.yaml")
    assert "cannot create" in get_cli_error(capsys, *SMOKE, "out=config.yaml/below")
    assert Path("config.yaml").read_text() == "mine"


@pytest.mark.figures
def test_mlflow_run_holds_parameters_metrics_and_figures(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("LSR_HOME", str(tmp_path_factory.mktemp("odd?%20name")))
    smoke_run = lsr_lightning.train(*SMOKE[1:], out=tmp_path_factory.mktemp("run"))
    client, _ = mlflow_store.connect()
    run_id = load_latest_checkpoint(smoke_run)[1]["mlflow_run"]
    run = client.get_run(run_id)
    assert (run.info.status, run.data.params["reset.skills"]) == ("FINISHED", "10")
    assert {"reset/reward/skill", "reset/reward/adversary", "forward/reward/task", "success"} < {*run.data.metrics}
    assert [metric.step for metric in client.get_metric_history(run_id, "forward/critic_loss")] == [
        *range(400, 1201, 200)
    ]
    assert {"skills.png", "curves.png"} < {file.path for file in client.list_artifacts(run_id)}
    assert (mlflow_store.get_data_directory() / "mlflow.db").exists()
    assert not list(Path().iterdir())


def test_import_disables_mlflow_telemetry():
    code = "import lsr_lightning, mlflow.telemetry as t; print(t.get_telemetry_client())"
    environment = {key: os.environ[key] for key in ("PATH", "HOME")}
    assert (
        subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True).stdout == "None\n"
    )


def test_train_preserves_global_rng_state():
    state = torch.get_rng_state()
    lsr_lightning.load(lsr_lightning.train(*SMOKE[1:]))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(("roll", "interventions"), [(np.pi, 200), (2.0, 0)])
def test_stuck_robot_is_reported_and_resets_are_counted(capsys, roll, interventions):
    class TiltedAnt(Ant):
        home = np.concatenate([[0, 0, 0.6, np.cos(roll / 2), np.sin(roll / 2)], Ant.home[5:]])

        def control(self, batch, action):
            batch.qpos[:, 3:7] = self.home[3:7]

    config = make_config("task=ant steps=200")
    run = launch.RunLauncher(ResetGame(config, TiltedAnt()), Run.from_config(config)).fit()
    assert (run.read_metrics()[0]["world/stuck"], run.result["interventions"]) == (1, interventions)
    assert "robots were stuck for 100%" in capsys.readouterr().err


def test_nan_metric_fails_run_and_keeps_last_checkpoint(monkeypatch):
    forward, calls = LinearSkillReward.forward, iter(range(1000))
    monkeypatch.setattr(LinearSkillReward, "forward", lambda *a: forward(*a) * (torch.nan if next(calls) == 3 else 1))
    with pytest.raises(RunError, match="reset/reward/skill is nan at step 600"):
        lsr_lightning.train(*SMOKE[1:], out="run", checkpoint_seconds=0)
    checkpoint = load_latest_checkpoint(Run.from_directory("run"))[1]
    assert checkpoint["steps"] == 500
    assert all(tensor.isfinite().all() for tensor in checkpoint["state_dict"].values())
    assert mlflow_store.connect()[0].get_run(checkpoint["mlflow_run"]).info.status == "FAILED"


def test_failing_logger_is_dropped_and_run_finishes(capsys):
    class FailingLogger(CSVLogger):
        def log_metrics(self, metrics, step=None):
            raise ConnectionError("server lost")

    loggers = [FailingLogger("logs")]
    run = lsr_lightning.train(*SMOKE[1:], steps=600, eval=False, tracking=False, loggers=loggers)
    assert run.result["steps"] == 600
    assert capsys.readouterr().err.count("FailingLogger failed (ConnectionError: server lost") == 1
