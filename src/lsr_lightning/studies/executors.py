"""Executors run a study's jobs, in local processes or on a Ray cluster."""

import logging
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import yaml

from lsr_lightning.errors import InputError, require_extra
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.studies.job import Job, run_job


class Executor(Protocol):
    def require_capacity(self, jobs: list[Job]) -> None:
        """Raises `InputError` if one of `jobs` could never be scheduled."""

    def submit(self, job: Job) -> Future[int]:
        """Queues `job`, and returns a future of its exit status."""

    def publish(self, job: Job) -> None:
        """Sends the finished `job` to this process's MLflow store, unless the job has logged to a store itself."""

    def close(self) -> None:
        """Stops the running jobs, and cancels the queued ones."""


class LocalExecutor:
    """Runs each job in its own process, so that a crash affects no other job."""

    def __init__(self, worker_count: int) -> None:
        self._pool = ThreadPoolExecutor(worker_count)
        self._lock = threading.Lock()
        self._is_closed = False
        self._processes: list[subprocess.Popen[bytes]] = []

    def require_capacity(self, jobs: list[Job]) -> None:
        """Local jobs reserve no resources."""

    def submit(self, job: Job) -> Future[int]:
        return self._pool.submit(self._run_process, job)

    def publish(self, job: Job) -> None:
        """Local jobs log to the store themselves."""

    def close(self) -> None:
        """Waits for the running jobs to save a checkpoint."""
        with self._lock:
            self._is_closed = True
        for process in self._processes:
            process.terminate()
        self._pool.shutdown(cancel_futures=True)

    def _run_process(self, job: Job) -> int:
        command = [sys.executable, "-P", "-m", run_job.__module__, str(job.run_directory), str(job.working_directory)]
        command.append(f"tracking={job.tracking}")  # the run may have started on Ray, without tracking
        with self._lock, job.log_path.open("a") as log_file:
            if self._is_closed:
                return 1
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file)
            self._processes.append(process)
        return process.wait()


class RayExecutor:
    """Ray schedules the jobs, and retries one if its worker or node dies. The retry resumes from the checkpoint."""

    def __init__(self, address: str) -> None:
        require_extra("ray", "ray")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        try:
            host, _, port = address.removeprefix("ray://").rpartition(":")
            if host:  # Ray would retry an unreachable address for many minutes
                socket.create_connection((host, int(port)), timeout=10).close()
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, ray.exceptions.RayError) as error:
            raise InputError(f"no Ray cluster can be used at ray={address}: {error}") from None
        self._ray = ray
        self._remote_function = ray.remote(max_retries=3, max_calls=1)(_run_job_on_node)

    def require_capacity(self, jobs: list[Job]) -> None:
        """Ray would wait indefinitely for a node with enough resources."""
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        for job in jobs:
            cpu_count, gpu_count = _get_required_resources(job)
            if not any(node.get("CPU", 0) >= cpu_count and node.get("GPU", 0) >= gpu_count for node in nodes):
                raise InputError(f"{job} needs {cpu_count} CPU(s) and {gpu_count} GPU(s); no Ray node has them")

    def submit(self, job: Job) -> Future[int]:
        cpu_count, gpu_count = _get_required_resources(job)
        remote_function = self._remote_function.options(num_cpus=cpu_count, num_gpus=gpu_count)
        return remote_function.remote(job.run_directory, job.working_directory, job.tracking).future()

    def publish(self, job: Job) -> None:
        from lsr_lightning.training import launch

        if not job.tracking:
            return
        config = yaml.safe_load((job.run_directory / "config.yaml").read_bytes())
        if not config.get("tracking", True):
            launch.publish(Run(job.run_directory))

    def close(self) -> None:
        self._ray.shutdown()


def _run_job_on_node(run_directory: Path, working_directory: Path, tracking: bool) -> int:
    """A node without MLFLOW_TRACKING_URI leaves tracking to `publish`, instead of creating a local store."""
    has_store = bool(os.environ.get("MLFLOW_TRACKING_URI"))
    return run_job(run_directory, working_directory, f"tracking={tracking and has_store}")


def _get_required_resources(job: Job) -> tuple[int, int]:
    """Returns the number of CPUs and the number of GPUs."""
    gpu_count = 1 if job.settings.get("trainer.accelerator") in ("gpu", "cuda") else 0
    return int(job.settings["cores"]), gpu_count
