"""Logs to MLflow from a background thread, so that a slow or unreachable server does not block training."""

import sys
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from lightning.pytorch.loggers import Logger
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from lsr_lightning.config.yaml_io import flatten_dict
from lsr_lightning.tracking import mlflow_store

_RETRY_SECONDS = 2.0
_MAX_ATTEMPTS = 2  # of a job that fails while the store is reachable
_RUN_KEY_TAG = "lsr.run_key"

Job = Callable[[], Any]


class AsyncMLflowLogger(Logger):
    """Unlike Lightning's `MLFlowLogger`, it tolerates an unreachable store, and `close`, not `finalize`, ends the run.

    A new run is created synchronously, so that an invalid URI is rejected. A resumed run does not wait for the store.

    Args:
        run_directory: Its name becomes that of the MLflow run.
        settings: The nested config, which is logged as parameters.
        read_history: Returns all metric records of the run, from which those that the store lacks are sent.
        run_key: Identifies a resumed run in any store; None creates a run.
    """

    def __init__(
        self,
        run_directory: Path,
        settings: Mapping[str, Any],
        read_history: Callable[[], list[dict[str, float]]],
        run_key: str | None = None,
    ) -> None:
        super().__init__()
        self.run_directory = run_directory
        self.settings = {key: str(value) for key, value in flatten_dict(settings).items()}
        self.read_history = read_history
        self.model_uri: str | None = None  # set when registration has succeeded
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()  # None ends the thread
        self._is_unreachable = False
        self._is_cancelled = False
        self._has_dropped_jobs = False
        if run_key:
            self.submit(self._reopen_run)
            self.submit(partial(self._send_missing_metrics, read_history()))
        else:
            with mlflow_store.wrap_store_errors():
                self._create_run({})
        self.run_key: str = run_key or self.run_id
        self._thread = threading.Thread(target=self._process_queue, daemon=True)
        self._thread.start()

    @property
    def name(self) -> str:
        return "mlflow"

    @property
    def version(self) -> str:
        return self.run_key

    def submit(self, job: Job) -> None:
        """Queues `job`. Jobs run in order, and each is retried for as long as the store is unreachable."""
        self._jobs.put(job)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Does nothing, because `settings` are sent when the run is created."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        timestamp = _get_timestamp_ms()
        batch = [Metric(key, value, timestamp, step or 0) for key, value in metrics.items()]
        self.submit(lambda: self.client.log_batch(self.run_id, batch))

    def publish(self, artifacts: list[Path], register_model: Callable[[MlflowClient, str], str] | None) -> None:
        """Calls `register_model` with the client and the run id, then uploads the finished run's `artifacts`."""

        def add_model_version() -> None:
            if register_model:
                self.model_uri = register_model(self.client, self.run_id)

        def resend_metrics() -> None:
            if self._has_dropped_jobs:
                self._send_missing_metrics(self.read_history())

        def upload_artifact(path: Path) -> None:
            self.client.log_artifact(self.run_id, str(path))

        self.submit(add_model_version)
        self.submit(resend_metrics)
        for path in artifacts:
            self.submit(partial(upload_artifact, path))

    def close(self, status: str, timeout: float) -> None:
        """Sets the run's final `status`, and waits up to `timeout` seconds for the queued jobs."""
        self.submit(lambda: self.client.set_terminated(self.run_id, status))
        self._jobs.put(None)
        start_time = time.monotonic()
        while self._thread.is_alive():
            current_timeout = min(timeout, 2 * _RETRY_SECONDS) if self._is_unreachable else timeout
            if time.monotonic() - start_time > current_timeout:
                self._is_cancelled = True
                break
            self._thread.join(0.1)
        if self._is_cancelled or self._has_dropped_jobs:
            message = f"the MLflow run is incomplete; `lsr resume {self.run_directory}` sends the missing data"
            print(f"lsr: {message}", file=sys.stderr)

    def _create_run(self, tags: dict[str, str]) -> None:
        self.client, experiment_id = mlflow_store.connect()
        run = self.client.create_run(experiment_id, tags=tags, run_name=self.run_directory.resolve().name)
        self.run_id = run.info.run_id
        self.client.log_batch(self.run_id, params=[Param(key, value) for key, value in self.settings.items()])

    def _reopen_run(self) -> None:
        self.client, experiment_id = mlflow_store.connect()
        try:
            run = self.client.get_run(self.run_key)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            # The run started with another store, or without tracking.
            copies = self.client.search_runs([experiment_id], f"tags.`{_RUN_KEY_TAG}` = '{self.run_key}'")
            if not copies:
                self._create_run({_RUN_KEY_TAG: self.run_key})
                return
            run = copies[0]
        self.run_id = run.info.run_id
        if run.info.lifecycle_stage == "deleted":
            self.client.restore_run(self.run_id)
        self.client.update_run(self.run_id, "RUNNING")
        # MLflow parameters are immutable, so changed settings become tags.
        for key, value in self.settings.items():
            if run.data.params.get(key) != value:
                self.client.set_tag(self.run_id, f"resumed.{key}", value)

    def _send_missing_metrics(self, history: list[dict[str, float]]) -> None:
        logged_pairs = {
            (key, metric.step)
            for key in self.client.get_run(self.run_id).data.metrics
            for metric in self.client.get_metric_history(self.run_id, key)
        }
        timestamp = _get_timestamp_ms()
        metrics = [
            Metric(key, value, timestamp, int(record["steps"]))
            for record in history
            for key, value in record.items()
            if key not in ("steps", "seconds") and (key, record["steps"]) not in logged_pairs
        ]
        self.client.log_batch(self.run_id, metrics)

    def _process_queue(self) -> None:
        for job in iter(self._jobs.get, None):
            self._run_with_retries(job)
            self._is_unreachable = False

    def _run_with_retries(self, job: Job) -> None:
        """Drops `job` after `_MAX_ATTEMPTS` failures. Failures while the store is unreachable do not count."""
        failure_count = 0
        while not self._is_cancelled:
            error = _try_job(job)
            if error is None:
                return
            was_reported = self._is_unreachable or self._has_dropped_jobs or failure_count > 0
            if not was_reported:
                cause = mlflow_store.format_root_cause(error)
                print(f"\nlsr: MLflow failed ({cause}); the run continues", file=sys.stderr)
            self._is_unreachable = _try_job(mlflow_store.connect) is not None
            if self._is_unreachable:
                time.sleep(_RETRY_SECONDS)
                continue
            failure_count += 1
            if failure_count == _MAX_ATTEMPTS:
                self._has_dropped_jobs = True
                return


def _try_job(job: Job) -> Exception | None:
    """Returns the exception that `job` raises, or None."""
    try:
        job()
    except Exception as error:
        return error
    return None


def _get_timestamp_ms() -> int:
    return int(time.time() * 1000)
