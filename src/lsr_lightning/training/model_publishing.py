"""Adds trained skills to the MLflow model registry."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.pyfunc
import yaml
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from lsr_lightning.runs import pyfunc
from lsr_lightning.runs.checkpoint import save_checkpoint
from lsr_lightning.tracking.registry import CHECKPOINT_FILE, format_model_uri


def register_model(
    client: MlflowClient, run_id: str, name: str, checkpoint: dict[str, Any], metrics: dict[str, float]
) -> str:
    """Adds `checkpoint`, which holds no training state, as a version of `name`, and returns its URI. Idempotent."""
    # Named by step, so that resuming the run leaves its earlier version unchanged.
    artifact_path = f"skills-{checkpoint['steps']}"
    source = f"{client.get_run(run_id).info.artifact_uri}/{artifact_path}"
    for version in client.search_model_versions(f"run_id = '{run_id}'"):
        if (version.name, version.source) == (name, source):
            return format_model_uri(version)
    with TemporaryDirectory() as directory:
        client.log_artifacts(run_id, str(_save_model(Path(directory), checkpoint, metrics)), artifact_path)
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    values = {key: checkpoint["config"][key] for key in ("task", "method", "preset", "seed")} | metrics
    tags = {key: str(round(value, 3) if isinstance(value, float) else value) for key, value in values.items()}
    return format_model_uri(client.create_model_version(name, source, run_id, tags))


def _save_model(directory: Path, checkpoint: dict[str, Any], metrics: dict[str, float]) -> Path:
    # In a uv project, MLflow would add that project's pyproject.toml and uv.lock to the model.
    os.environ.setdefault("MLFLOW_UV_AUTO_DETECT", "false")
    model_path = directory / "model"
    save_checkpoint(checkpoint, directory / CHECKPOINT_FILE)
    mlflow.pyfunc.save_model(
        model_path,
        loader_module=pyfunc.__name__,
        data_path=str(directory / CHECKPOINT_FILE),
        signature=pyfunc.make_signature(checkpoint),
        input_example=pyfunc.make_input_example(checkpoint),
        pip_requirements=[],  # this package is on no index, where its name could resolve to anything
        metadata={"config": checkpoint["config"], "metrics": metrics},
    )
    (model_path / "config.yaml").write_text(yaml.safe_dump(checkpoint["config"], sort_keys=False))
    return model_path
