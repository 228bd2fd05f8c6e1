"""The MLflow store: SQLite in the user's data directory, unless MLFLOW_TRACKING_URI is set."""

from __future__ import annotations

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from filelock import FileLock
from platformdirs import user_data_path

from lsr_lightning.errors import InputError
from lsr_lightning.utils.files import expand_user_path

if TYPE_CHECKING:
    from mlflow import MlflowClient

DEFAULT_EXPERIMENT = "lsr-lightning"
_MANAGED_TAG = "lsr.artifacts_in_home"
_CLIENT_ENVIRONMENT = {
    # By default, requests to an unreachable server are retried for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # The printed URL would include the server's credentials.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def get_data_directory() -> Path:
    """Returns LSR_HOME or its default. All working directories share it, and so find the same registered models."""
    return expand_user_path(os.environ.get("LSR_HOME") or user_data_path("lsr-lightning")).absolute()


def get_tracking_uri() -> str:
    if os.environ.get("MLFLOW_TRACKING_URI"):
        return os.environ["MLFLOW_TRACKING_URI"]
    database_path = quote(str(get_data_directory() / "mlflow.db"), safe="/ :")
    return f"sqlite:///{database_path}"


def is_sqlite() -> bool:
    return get_tracking_uri().startswith("sqlite:")


def is_database() -> bool:
    """Returns whether the client opens the database directly, in which case no server stores the artifacts."""
    return get_tracking_uri().startswith(("sqlite", "postgresql", "mysql", "mssql"))


def redact_credentials(text: str) -> str:
    """Replaces the user information and the query string of each URI in `text` by `***`."""
    # The tracking URI may be too malformed for the patterns below, and errors may quote it partly or percent-encoded.
    user_info = re.sub(r"^[\w+]+:/+", "", get_tracking_uri().rpartition("@")[0])
    if user_info and not is_sqlite():
        password = user_info.rpartition(":")[2]
        for secret in (user_info, password):
            text = text.replace(f"{secret}@", "***@").replace(f"{quote(secret)}@", "***@")
    text = re.sub(r"://\S*@", "://***@", text)
    return re.sub(r"(://\S*?\?)\S+", r"\1***", text)


def connect() -> tuple[MlflowClient, str]:
    """Returns a client and the id of the experiment, which is created or restored if necessary."""
    for key, value in _CLIENT_ENVIRONMENT.items():
        os.environ.setdefault(key, value)
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    with _lock_sqlite_store():
        client = mlflow.MlflowClient(get_tracking_uri())
        if is_database():
            _relocate_managed_experiments(client)
        try:
            return client, _get_or_create_experiment(client)
        except mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
    return connect()  # another client created the experiment first


@contextmanager
def wrap_store_errors() -> Iterator[None]:
    """Converts any exception to an `InputError` that names the store, without its credentials."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        uri = redact_credentials(get_tracking_uri())
        raise InputError(f"the MLflow store at {uri} cannot be used: {format_root_cause(error)}") from None


def check_connection() -> None:
    """Raises `InputError` if the store cannot be used."""
    with wrap_store_errors():
        connect()


def format_root_cause(error: BaseException) -> str:
    """Returns the first line of the innermost exception, such as `Connection refused`, without credentials."""
    while error.__context__:
        error = error.__context__
    first_line = str(error).partition("\n")[0]
    return redact_credentials(first_line)[:200]


def serve_ui(port: int) -> None:
    """Replaces this process by an MLflow server on localhost."""
    uri = get_tracking_uri()
    if uri.startswith("http"):
        raise InputError(f"MLFLOW_TRACKING_URI names a server; open {redact_credentials(uri)} in a browser")
    check_connection()
    print(f"MLflow is starting at http://127.0.0.1:{port}; Ctrl-C stops it.", flush=True)
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ, "MLFLOW_BACKEND_STORE_URI": uri}
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], environment)


def _lock_sqlite_store() -> AbstractContextManager:
    """Processes that open a new SQLite database concurrently would conflict in its schema migrations."""
    if not is_sqlite():
        return nullcontext()
    get_data_directory().mkdir(parents=True, exist_ok=True)
    return FileLock(get_data_directory() / "mlflow.lock")


def _get_artifact_root() -> Path:
    return get_data_directory() / "artifacts"


def _get_or_create_experiment(client: MlflowClient) -> str:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT
    experiment = client.get_experiment_by_name(name)
    if experiment:
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id
    if is_database():
        # MLflow's default artifact location is under the working directory.
        return client.create_experiment(name, _get_artifact_root().as_uri(), {_MANAGED_TAG: "true"})
    return client.create_experiment(name)


def _relocate_managed_experiments(client: MlflowClient) -> None:
    """Updates the artifact locations of this package's experiments, if LSR_HOME has moved."""
    from mlflow.entities import ViewType

    from lsr_lightning.tracking.artifact_location import relocate_artifacts

    root = _get_artifact_root()
    for experiment in client.search_experiments(ViewType.ALL):
        location = experiment.artifact_location
        is_managed = experiment.name == DEFAULT_EXPERIMENT or _MANAGED_TAG in experiment.tags
        is_local = location.startswith("file:") or "://" not in location
        if is_managed and is_local and location != root.as_uri():
            relocate_artifacts(get_tracking_uri(), experiment.experiment_id, root)
