"""Runs the unfinished jobs of a study, and records their results."""

import shlex
import shutil
import signal
import sys
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from lsr_lightning.errors import RunError, RunInterrupted
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.studies.executors import Executor
from lsr_lightning.studies.job import Job
from lsr_lightning.studies.layout import ARCHIVE_DIRECTORY, RESULTS_FILE
from lsr_lightning.studies.plan import Study
from lsr_lightning.studies.results import JobId, Result, read_evaluations, read_results, write_results
from lsr_lightning.tracking import mlflow_store
from lsr_lightning.utils.signals import SignalHandler
from lsr_lightning.utils.tables import format_table


def get_job_states(study: Study, skip_recorded: bool) -> dict[Job, str]:
    """Returns `Job.read_state` of each job, or with `skip_recorded`, `recorded` if results.csv has its result."""
    recorded_results = read_results(study.output_directory) if skip_recorded else {}
    states = {}
    for job in study.jobs:
        result = recorded_results.get(job.job_id)
        is_recorded = result is not None and result.config_hash == job.config_hash
        states[job] = "recorded" if is_recorded else job.read_state()
    for job in study.jobs:
        # A transfer that must run needs the upstream job's checkpoint, not only its recorded result.
        if job.upstream_job and states[job] not in ("recorded", "finished"):
            states[job.upstream_job] = job.upstream_job.read_state()
    return states


def format_job_table(study: Study, skip_recorded: bool) -> str:
    rows = [vars(job) | {"state": state} for job, state in get_job_states(study, skip_recorded).items()]
    table = format_table(rows, ["group", "label", "seed", "command", "steps", "state"])
    total_steps = sum(job.steps for job in study.jobs)
    return f"{table}\n{len(rows)} jobs, {total_steps:,} steps, in {study.output_directory}"


def run_study(study: Study, executor: Executor, skip_recorded: bool) -> None:
    """Closes `executor`. Raises `RunError` if any job failed, and `RunInterrupted` after a stop signal."""
    directory = study.output_directory
    signals = SignalHandler()
    with closing(executor), signals.preserve_handlers():
        recorded_results = read_results(directory)
        if any(job.tracking for job in study.jobs):
            mlflow_store.check_connection()
        directory.mkdir(parents=True, exist_ok=True)
        with Run(directory).acquire_lock():
            jobs = [job for job, state in get_job_states(study, skip_recorded).items() if state != "recorded"]
            executor.require_capacity(jobs)  # first, so that a rejected study leaves the existing results intact
            _archive_stale_results(study, recorded_results)
            for job in jobs:
                job.archive_stale_runs(directory / ARCHIVE_DIRECTORY)
                if job.read_state() == "new":
                    job.write_inputs()
            signals.install()
            unfinished_count = _run_jobs(study, jobs, recorded_results, executor, signals)
    if signals.received:
        print(f"lsr: {signal.Signals(signals.received).name}: run the same command to resume", file=sys.stderr)
        raise RunInterrupted(128 + signals.received)
    print(f"Results: {directory / RESULTS_FILE}\nNext:    lsr report {shlex.quote(str(directory))}")
    if unfinished_count:
        raise RunError(f"{unfinished_count} of {len(study.jobs)} jobs did not finish; run the same command to retry")


def _archive_stale_results(study: Study, recorded_results: dict[JobId, Result]) -> None:
    """Removes the results whose label now has another config hash, after copying results.csv to the archive."""
    current_hashes = {(job.group, job.label): job.config_hash for job in study.jobs}
    stale_ids = [
        job_id
        for job_id, result in recorded_results.items()
        if current_hashes.get((result.group, result.label), result.config_hash) != result.config_hash
    ]
    if not stale_ids:
        return
    archive_directory = study.output_directory / ARCHIVE_DIRECTORY
    archive_directory.mkdir(exist_ok=True)
    shutil.copy(study.output_directory / RESULTS_FILE, archive_directory / f"results-{time.time_ns()}.csv")
    for job_id in stale_ids:
        del recorded_results[job_id]
    write_results(study.output_directory, recorded_results.values())


def _run_jobs(
    study: Study, jobs: list[Job], recorded_results: dict[JobId, Result], executor: Executor, signals: SignalHandler
) -> int:
    """Submits each of `jobs` once its upstream job has finished. Returns the number of jobs that did not finish."""
    finished_jobs = set(study.jobs) - set(jobs)
    pending_jobs = []
    running_jobs: dict[Future[int], Job] = {}
    completed_steps = {job: _read_completed_steps(job) for job in jobs}

    def mark_finished(job: Job) -> None:
        _record_result(job, recorded_results, study.output_directory)
        completed_steps[job] = job.steps
        finished_jobs.add(job)

    for job in jobs:
        if job.read_state() == "finished":
            mark_finished(job)
        else:
            pending_jobs.append(job)

    last_poll_time = time.monotonic()
    with _create_progress_bar(sum(job.steps for job in jobs), sum(completed_steps.values())) as progress_bar:
        while not signals.received:
            ready_jobs = [job for job in pending_jobs if not job.upstream_job or job.upstream_job in finished_jobs]
            for job in ready_jobs:
                pending_jobs.remove(job)
                running_jobs[executor.submit(job)] = job
            if not running_jobs:
                break

            for future in wait(running_jobs, timeout=0.1, return_when=FIRST_COMPLETED).done:
                job = running_jobs.pop(future)
                if not future.exception() and future.result() == 0:
                    executor.publish(job)
                    mark_finished(job)
                elif not signals.received:
                    reason = _get_failure_reason(job, future)
                    progress_bar.write(f"lsr: {job} failed: {reason}; see {job.log_path}", file=sys.stderr)

            if time.monotonic() - last_poll_time > 1:
                completed_steps.update({job: _read_completed_steps(job) for job in running_jobs.values()})
                last_poll_time = time.monotonic()
            progress_bar.set_postfix(jobs=f"{len(finished_jobs)}/{len(study.jobs)}", refresh=False)
            progress_bar.update(sum(completed_steps.values()) - progress_bar.n)
    return len(study.jobs) - len(finished_jobs)


def _record_result(job: Job, recorded_results: dict[JobId, Result], output_directory: Path) -> None:
    evaluations = read_evaluations(Run(job.run_directory))
    recorded_results[job.job_id] = Result(job.group, job.label, job.seed, job.config_hash, evaluations)
    write_results(output_directory, recorded_results.values())


def _create_progress_bar(total_steps: int, initial_steps: int) -> tqdm:
    interval = 1 if sys.stderr.isatty() else 30
    return tqdm(
        total=total_steps, initial=initial_steps, unit=" steps", unit_scale=True, mininterval=interval, smoothing=0
    )


def _read_completed_steps(job: Job) -> int:
    records = Run(job.run_directory).read_metrics()
    return int(records[-1]["steps"]) if records else 0


def _get_failure_reason(job: Job, future: Future[int]) -> str:
    error = future.exception()
    if error:
        last_line = str(error).strip().splitlines()[-1]
        return mlflow_store.redact_credentials(last_line)[:200]
    if future.result() < 0:
        return f"killed by signal {-future.result()}"
    last_line = job.log_path.read_text(errors="replace").strip().rpartition("\n")[2]
    return last_line.removeprefix("lsr: ")
