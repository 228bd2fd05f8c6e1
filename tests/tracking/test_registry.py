import os
import signal
import sys
import urllib.request
from pathlib import Path

import mlflow
import numpy as np
import pytest
from helpers import assert_nested_equal, find_free_port, get_cli_error, start_process, wait_until

import lsr_lightning
from lsr_lightning.cli import main
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.tracking import mlflow_store, registry

RUN_OPTIONS = {"task": "point", "preset": "smoke", "steps": 400}


def is_server_ready(port):
    try:
        return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200
    except OSError:
        return False


def kill_process_group(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate()


@pytest.fixture
def server(monkeypatch):
    port = find_free_port()
    options = f"--host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///server.db"
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command = [sys.executable, "-m", "mlflow", "server", *options.split()]
    with Path("server.log").open("w") as log:
        process = start_process(command=command, env=environment, start_new_session=True, stdout=log)
    try:
        wait_until(lambda: is_server_ready(port), process)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://someone:hunter2@127.0.0.1:{port}")
        yield process
    finally:
        kill_process_group(process)


def assert_registry_workflow(capsys, monkeypatch, name):
    runs = [lsr_lightning.train(**RUN_OPTIONS, seed=seed, register=name) for seed in (0, 1)]
    weights = [lsr_lightning.load(run).state_dict() for run in runs]
    Path("other_directory").mkdir()
    monkeypatch.chdir("other_directory")

    assert main(["models", "alias", f"{name}/1", "best"]) == 0
    assert_nested_equal(lsr_lightning.load(f"models:/{name}@best").state_dict(), weights[0])
    assert_nested_equal(lsr_lightning.load(f"models:/{name}/2").state_dict(), weights[1])
    assert main(["models", "list"]) == main(["models", "show", f"{name}@best"]) == 0
    captured = capsys.readouterr()
    assert f"models:/{name}/1 @best lsr smoke 0 400" in " ".join(captured.out.split())
    assert "hunter2" not in captured.out + captured.err

    for uri, message in [
        (f"models:/{name}@worst", "has no alias 'worst'; it has: best"),
        (f"models:/{name}/7", "has no version 7; its latest is 2"),
        (f"models:/{name}x/1", f"did you mean '{name}'?"),
        (f"models:/{name}/one", "should look like"),
    ]:
        assert message in get_cli_error(capsys, "transfer", "task=maze", f"skills={uri}")
    assert "cannot be an alias" in get_cli_error(capsys, "models", "alias", name, "2", "latest")
    assert not list(Path().iterdir())

    run = lsr_lightning.transfer(task="waypoints", preset="smoke", steps=200, skills=f"models:/{name}@best", eval=False)
    assert f"skills: models:/{name}/1\n" in (run.path / "config.yaml").read_text()

    mlflow.set_tracking_uri(mlflow_store.get_tracking_uri())
    try:
        model = mlflow.pyfunc.load_model(f"models:/{name}@best")
    finally:
        mlflow.set_tracking_uri(None)
        os.environ.pop("MLFLOW_TRACKING_URI", None)
    inputs = {"z": np.arange(3), "obs": np.random.default_rng(0).normal(size=(3, 4)), "start": np.zeros((3, 4))}
    np.testing.assert_array_equal(model.predict(inputs), lsr_lightning.load(run).skill(**inputs))
    assert model.metadata.signature.inputs.input_names() == ["z", "obs", "start"]
    assert model.metadata.metadata["config"]["seed"] == 0
    assert model.metadata.metadata["metrics"]["steps"] == 400


def test_registry_workflow_with_embedded_store(capsys, monkeypatch):
    assert_registry_workflow(capsys, monkeypatch, "embedded")


@pytest.mark.slow
def test_registry_workflow_with_server(capsys, monkeypatch, tmp_path, server):
    assert_registry_workflow(capsys, monkeypatch, "served")
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_unreachable_server_error_omits_credentials(capsys, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://someone:hunter2@127.0.0.1:{find_free_port()}")
    for command in ("transfer task=maze skills=models:/a@b", "train task=point preset=smoke", "models list"):
        line = get_cli_error(capsys, *command.split())
        assert "Connection refused" in line
        assert "hunter2" not in line
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize("prefix", ["me:hunter2", "http:/me:hunter2", "http://me:x hunter2", "http://me:a@b/hunter2"])
def test_redact_credentials_handles_malformed_uri(monkeypatch, prefix):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{prefix}@127.0.0.1")
    uri = mlflow_store.get_tracking_uri()
    redacted = mlflow_store.redact_credentials(f"cannot use '{uri}' or {uri.replace(' ', '%20')}")
    assert "hunter2" not in redacted
    assert "127.0.0.1" in redacted


@pytest.mark.slow
def test_training_continues_after_server_failure(server):
    process = start_process("train", "task=point", "preset=smoke", "steps=20_000", "out=run")
    wait_until(lambda: Run(Path("run")).read_metrics(), process)
    kill_process_group(server)
    output = process.communicate()[0]
    assert (process.returncode, Run(Path("run")).result["steps"]) == (0, 20_000)
    assert "the run continues" in output
    assert "hunter2" not in output
    assert lsr_lightning.resume("run", steps=20_100).result["steps"] == 20_100


@pytest.mark.slow
def test_concurrent_runs_finish_on_empty_store(monkeypatch, tmp_path):
    monkeypatch.setenv("LSR_HOME", str(tmp_path / "store"))
    processes = [start_process("train", "task=point", "preset=smoke", f"seed={seed}") for seed in range(8)]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * 8, outputs
    client, experiment_id = mlflow_store.connect()
    assert [run.info.status for run in client.search_runs([experiment_id])] == ["FINISHED"] * 8
    assert sorted(row["seed"] for row in registry.list_versions()) == list("01234567")
    assert len(list(Path().glob("runs/*/result.json"))) == 8


@pytest.mark.slow
def test_ui_serves_embedded_store_on_localhost(smoke_run):
    port = find_free_port()
    process = start_process("ui", "--port", str(port), start_new_session=True)
    try:
        wait_until(lambda: is_server_ready(port), process)
        assert mlflow.MlflowClient(f"http://127.0.0.1:{port}").get_registered_model("smoke").name == "smoke"
    finally:
        kill_process_group(process)
