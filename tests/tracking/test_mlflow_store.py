"""Moved stores, database servers, and stores that fail."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import mlflow
import pytest
import requests
from helpers import assert_nested_equal, find_free_port

import lsr_lightning
from lsr_lightning.tracking import mlflow_store, registry

RUN_OPTIONS = {"task": "point", "preset": "smoke", "steps": 400, "eval": False, "register": "skills"}


@pytest.fixture(autouse=True)
def _use_empty_store(monkeypatch, tmp_path):
    monkeypatch.setenv("LSR_HOME", str(tmp_path / "first home"))


@pytest.fixture
def _use_postgresql(monkeypatch):
    bin_directory = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if not bin_directory:
        pytest.skip("no PostgreSQL")
    user = "postgres" if os.getuid() == 0 else None  # PostgreSQL does not run as root
    port = find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)
        options = {"user": user, "cwd": directory, "check": True, "stdout": subprocess.DEVNULL}
        subprocess.run([bin_directory / "initdb", "-D", "data", "-U", "lsr", "--auth=trust", "--no-sync"], **options)
        pg_ctl_command = [bin_directory / "pg_ctl", "-D", "data", "-l", "log"]
        subprocess.run([*pg_ctl_command, "-o", f"-h 127.0.0.1 -p {port} -k {directory}", "start"], **options)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"postgresql+psycopg://lsr@127.0.0.1:{port}/postgres")
        yield
        subprocess.run([*pg_ctl_command, "-m", "immediate", "stop"], **options)


def assert_store_survives_move(monkeypatch):
    first_run = lsr_lightning.train(**RUN_OPTIONS)
    Path("first home").rename("second home")
    monkeypatch.setenv("LSR_HOME", str(Path("second home").absolute()))
    second_run = lsr_lightning.train(**RUN_OPTIONS, seed=1)
    for version, run in enumerate([first_run, second_run], 1):
        registered_agent = lsr_lightning.load(f"models:/skills/{version}")
        assert_nested_equal(registered_agent.state_dict(), lsr_lightning.load(run).state_dict())
    assert sorted(path.name for path in Path().iterdir()) == ["runs", "second home"]


def test_embedded_store_survives_move(monkeypatch):
    assert_store_survives_move(monkeypatch)


@pytest.mark.slow
@pytest.mark.usefixtures("_use_postgresql")
def test_postgresql_store_keeps_artifacts_in_home_and_survives_move(monkeypatch):
    assert_store_survives_move(monkeypatch)


def test_registered_model_excludes_uv_project_files():
    for name in ("pyproject.toml", "uv.lock"):
        Path(name).write_text("private = true")
    lsr_lightning.train(**RUN_OPTIONS)
    assert not {"pyproject.toml", "uv.lock"} & {path.name for path in mlflow_store.get_data_directory().rglob("*")}


def test_onnx_runtime_telemetry_is_off():
    code = "import lsr_lightning, os; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    minimal_environment = {key: os.environ[key] for key in ("PATH", "HOME")}
    process = subprocess.run([sys.executable, "-c", code], env=minimal_environment, capture_output=True, text=True)
    assert process.stdout == "1\n"


def test_rejected_upload_does_not_block_registration_or_status(capsys, monkeypatch):
    def reject_upload(*_):
        raise requests.HTTPError("413 Client Error")

    monkeypatch.setattr(mlflow.MlflowClient, "log_artifact", reject_upload)
    lsr_lightning.train(**RUN_OPTIONS)
    client, experiment_id = mlflow_store.connect()
    assert (len(registry.list_versions()), client.search_runs([experiment_id])[0].info.status) == (1, "FINISHED")
    assert "413 Client Error" in capsys.readouterr().err


def test_untracked_run_is_sent_once_to_named_experiment(monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/lab/resets")
    run = lsr_lightning.train(**RUN_OPTIONS, tracking=False)
    assert not mlflow_store.get_data_directory().exists()
    for _ in range(2):
        lsr_lightning.resume(run, tracking=True)
    client, experiment_id = mlflow_store.connect()
    (mlflow_run,) = client.search_runs([experiment_id])
    assert (client.get_experiment(experiment_id).name, len(registry.list_versions())) == ("/Users/lab/resets", 1)
    assert [metric.step for metric in client.get_metric_history(mlflow_run.info.run_id, "world/reward")] == [200, 400]
