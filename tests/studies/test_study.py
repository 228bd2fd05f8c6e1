import os
import secrets
import shutil
import signal
import sys
from collections import Counter
from concurrent.futures import Future
from pathlib import Path

import psutil
import pytest
from helpers import EXAMPLES, find_free_port, get_cli_error, start_process, wait_until

import lsr_lightning
from lsr_lightning.cli import main
from lsr_lightning.config.compose import list_config_files
from lsr_lightning.errors import InputError
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.studies.executors import LocalExecutor
from lsr_lightning.studies.job import run_job
from lsr_lightning.studies.plan import build_study
from lsr_lightning.studies.results import read_results
from lsr_lightning.tracking import registry

RESULTS_DIRECTORY = EXAMPLES.parent / "results"
OUTPUT_DIRECTORY = Path("studies/s")  # the default for s.yaml
SINGLE_JOB_STUDY = "groups: {a: {settings: {task: point, preset: smoke, steps: 100, eval: false}}}"
TRANSFER_STUDY = """
groups:
  a:
    settings: {task: point, preset: smoke, steps: 300, eval: false}
    grid: {reset.skills: [2, 3]}
  b: {skills_from: a, settings: {task: waypoints, preset: smoke, steps: 200, eval: false}}
"""
FOUR_JOB_STUDY = """
seeds: [0, 1]
groups:
  a:
    settings: {task: point, preset: smoke, steps: 4000, eval_every: 1000, checkpoint_seconds: 0}
    grid: {method: [lsr, diayn]}
"""


@pytest.fixture
def submitted_jobs(monkeypatch):
    """Runs jobs in this process, and lists the group and the label's last character of each."""
    jobs = []

    def submit(_, job):
        jobs.append(f"{job.group} {job.label[-1]}")
        future = Future()
        future.set_result(run_job(job.run_directory, job.working_directory))
        return future

    monkeypatch.setattr(LocalExecutor, "submit", submit)
    return jobs


def run_study(text, *arguments):
    Path("s.yaml").write_text(text)
    return main(["study", "s.yaml", *arguments])


@pytest.mark.slow
def test_study_rerun_skips_finished_jobs_and_repeats_changed_jobs(submitted_jobs):
    assert run_study(TRANSFER_STUDY) == 0
    assert submitted_jobs == ["a 2", "a 3", "b 2", "b 3"]
    original_csv = (OUTPUT_DIRECTORY / "results.csv").read_text()
    submitted_jobs.clear()
    assert run_study(TRANSFER_STUDY) == 0
    assert submitted_jobs == []

    shutil.rmtree(OUTPUT_DIRECTORY / "runs/a/reset.skills=2")
    shutil.rmtree(OUTPUT_DIRECTORY / "runs/b")
    assert run_study(TRANSFER_STUDY, "--skip-recorded") == 0
    assert submitted_jobs == []
    assert (OUTPUT_DIRECTORY / "results.csv").read_text() == original_csv

    # The changed transfers need both upstream runs, one of which has been deleted.
    assert run_study(TRANSFER_STUDY.replace("200", "400"), "--skip-recorded") == 0
    assert submitted_jobs == ["a 2", "b 3", "b 2"]
    assert [result.final_steps for result in read_results(OUTPUT_DIRECTORY).values()] == [300, 300, 400, 400]
    assert [path.read_text() for path in (OUTPUT_DIRECTORY / "replaced").iterdir()] == [original_csv]

    submitted_jobs.clear()
    assert run_study(TRANSFER_STUDY.replace("300", "320"), "seeds=[0]") == 0
    assert submitted_jobs == ["a 2", "a 3", "b 2", "b 3"]
    assert len(list(OUTPUT_DIRECTORY.glob("replaced/*/checkpoints"))) == 4


@pytest.mark.slow
def test_study_never_mixes_seeds_with_different_settings(submitted_jobs):
    assert run_study(SINGLE_JOB_STUDY, "seeds=[1]") == 0
    assert run_study(SINGLE_JOB_STUDY, "steps=40") == 0
    assert list(read_results(OUTPUT_DIRECTORY)) == [("a", "a", 1)]
    assert list(read_results(Path("studies/s-steps=40"))) == [("a", "a", 0)]
    assert run_study(SINGLE_JOB_STUDY.replace("100", "60")) == 0
    assert list(read_results(OUTPUT_DIRECTORY)) == [("a", "a", 0)]
    assert [path.name for path in (OUTPUT_DIRECTORY / "runs/a/a").iterdir()] == ["seed-0"]


def test_study_keeps_stale_results_if_executor_lacks_capacity(monkeypatch, capsys):
    def reject_jobs(_, jobs):
        raise InputError(f"no capacity for {len(jobs)} job")

    monkeypatch.setattr(LocalExecutor, "require_capacity", reject_jobs)
    stale_csv = "group,label,seed,key,steps,success\na,a,0,k000000000000,100,1\n"
    OUTPUT_DIRECTORY.mkdir(parents=True)
    (OUTPUT_DIRECTORY / "results.csv").write_text(stale_csv)
    Path("s.yaml").write_text(SINGLE_JOB_STUDY)
    assert "no capacity for 1 job" in get_cli_error(capsys, "study", "s.yaml", "tracking=false")
    assert (OUTPUT_DIRECTORY / "results.csv").read_text() == stale_csv
    assert not (OUTPUT_DIRECTORY / "replaced").exists()


@pytest.mark.slow
def test_job_failure_blocks_only_dependent_jobs(submitted_jobs, capsys):
    text = TRANSFER_STUDY.replace("grid: {reset.skills: [2, 3]}", "variants: {x: {logger: 'no_module:Logger'}, 0.y: }")
    assert run_study(text) == 1
    assert submitted_jobs == ["a x", "a y", "b y"]
    errors = capsys.readouterr().err
    assert "a: x, seed 0 failed: logger=no_module:Logger" in errors
    assert "2 of 4 jobs did not finish" in errors
    assert list(read_results(OUTPUT_DIRECTORY)) == [("a", "0.y", 0), ("b", "0.y", 0)]


@pytest.mark.parametrize(
    "settings",
    [
        "task: waypoints, skills: source",
        "task: waypoints, skills: 'models:/moving/latest'",
        "task: point, init: source",
    ],
)
def test_config_hash_covers_source_agent(settings):
    Path("s.yaml").write_text(f"groups: {{a: {{settings: {{preset: smoke, {settings}}}}}}}")
    hashes = []
    for seed in (0, 0, 1):
        shutil.rmtree("source", ignore_errors=True)
        lsr_lightning.train(
            task="point", preset="smoke", steps=40, eval=False, seed=seed, out="source", register="moving"
        )
        hashes.append(build_study("s.yaml", {}).jobs[0].config_hash)
    assert hashes[0] == hashes[1] != hashes[2]


def test_config_hash_covers_user_modules_except_comments():
    Path("s.yaml").write_text("groups: {a: {settings: {task: point, rewards.skill.term: 'study_term:Term'}}}")
    Path("study_term.py").write_text("import study_gain\nfrom lsr_lightning.rewards.task import FailurePenalty as Term")
    hashes = []
    for text in ("GAIN = 1", "GAIN = 1  # a comment", "GAIN = 2"):
        Path("study_gain.py").write_text(text)
        hashes.append(build_study("s.yaml", {}).jobs[0].config_hash)
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize("name", ["claw", "paper_length"])
def test_config_hashes_match_recorded_results(name):
    recorded = {job_id: result.config_hash for job_id, result in read_results(RESULTS_DIRECTORY / name).items()}
    assert {job.job_id: job.config_hash for job in build_study(name, {}).jobs} == recorded


def test_config_hashes_match_partially_recorded_results():
    recorded = {job_id: result.config_hash for job_id, result in read_results(RESULTS_DIRECTORY / "published").items()}
    planned = {job.job_id: job.config_hash for job in build_study("published", {}).jobs}
    # Its transfers were recorded with earlier defaults.
    recorded = {job_id: value for job_id, value in recorded.items() if job_id.group == "skills"}
    assert recorded
    assert {job_id: planned[job_id] for job_id in recorded} == recorded


def test_dry_run_lists_jobs_and_writes_nothing(capsys):
    assert main(["study", "skills", "--dry-run"]) == 0
    assert "45 jobs, 18,000,000 steps" in capsys.readouterr().out  # 15 · (420k + 300k + 480k)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", list_config_files("study"))
def test_preset_override_sets_steps_of_all_builtin_jobs(name):
    ant = ("train", 400_000)
    claw = ("train", 1_000_000)
    transfer = ("transfer", 500 * 30 * 150)  # episodes · decisions · skill steps, from the paper's appendix
    expected_job_counts = {
        "cheetah": {claw: 2},
        "claw": {claw: 5 + 3},
        "earl": {claw: 2 * 7},
        "num_skills": {ant: 4, transfer: 4},
        "paper_length": {claw: 2},
        "priors": {ant: 3 * 2 * 2, transfer: 2 * 12},
        "published": {ant: 4, transfer: 2 * 4},
        "recipe": {ant: 10},
        "skills": {ant: 5, transfer: 2 * 5},
        "smoke": {("train", 40_000): 2, transfer: 2},
    }
    jobs = build_study(name, {"preset": "paper", "seeds": [0]}).jobs
    assert Counter((job.command, job.steps) for job in jobs) == expected_job_counts[name]


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("groups:", "group:", "unknown key 'group'; did you mean 'groups'?"),
        ("grid:", "grids:", "unknown key in groups.a 'grids'"),
        ("[2, 3]", "[]", "groups.a.grid.reset.skills takes a list"),
        ("{reset.skills: [2, 3]}", "", "groups.a.grid is empty"),
        ("reset.skills", "reset.skils", "did you mean 'reset.skills'"),
        ("[2, 3]", "[2, 0]", "groups.a, reset.skills=0: reset.skills must be at least 1"),
        ("skills_from: a, ", "", "groups.b is a transfer with no source"),
        ("skills_from: a", "skills_from: c", "groups.b.skills_from=c names no training group"),
        ("task: point", "task: point, method: sac", "has no skills"),
        ("task: point", "task: dclaw", "cannot walk"),
        ("task: point", "task: gym:Pendulun-v1", "did you mean 'Pendulum-v1'"),
        ("skills_from: a, settings: {", "settings: {skills: nowhere, ", "nowhere does not exist"),
        ("    grid:", "    variants: {v0.5: {reset.skills: 8}}\n    grid:", "grid varies reset.skills"),
        ("task: point", "task: point, init: nowhere", "nowhere does not exist"),
        ("preset: smoke, steps: 300", "steps: 300", "no gradient update"),
        ("groups:", "seeds: 3\ngroups:", "seeds takes a list"),
        ("[2, 3]", f"{list(range(1, 60))}, robots: {list(range(1, 60))}", "limit of 2,000 jobs"),
    ],
)
def test_invalid_study_is_rejected_before_any_job_starts(capsys, old, new, expected_message):
    Path("s.yaml").write_text(TRANSFER_STUDY.replace(old, new))
    assert expected_message in get_cli_error(capsys, "study", "s.yaml")
    assert not Path("studies").exists()


def test_unreachable_ray_cluster_is_rejected(capsys):
    pytest.importorskip("ray")
    assert "no Ray cluster" in get_cli_error(capsys, "study", "smoke", f"ray=127.0.0.1:{find_free_port()}")


def find_partial_runs(directory):
    run_directories = [path.parent for path in Path(directory).rglob("metrics.jsonl")]
    return [path for path in run_directories if 3 < len(Run(path).read_metrics()) < 15]


def find_ray_workers(node):
    children = psutil.Process(node.pid).children(recursive=True)
    return [child for child in children if child.name().startswith("ray::_run_job")]


@pytest.fixture(scope="module")
def uninterrupted_csv(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    (directory / "s.yaml").write_text(FOUR_JOB_STUDY)
    assert main(["study", str(directory / "s.yaml"), f"out={directory}"]) == 0
    return (directory / "results.csv").read_text()


@pytest.mark.slow
def test_killed_study_resumes_to_identical_csv(uninterrupted_csv):
    Path("s.yaml").write_text(FOUR_JOB_STUDY)
    process = start_process("study", "s.yaml", "out=killed", start_new_session=True)
    wait_until(lambda: find_partial_runs("killed"), process)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert main(["report", "killed"]) == 0
    assert "unfinished</small>" in Path("killed/report/index.html").read_text()
    assert main(["study", "s.yaml", "out=killed"]) == 0
    assert Path("killed/results.csv").read_text() == uninterrupted_csv
    assert uninterrupted_csv.count("\n") == 1 + 4 * 4


@pytest.mark.slow
def test_ray_executor_retries_job_of_killed_worker(uninterrupted_csv, monkeypatch):
    pytest.importorskip("ray")
    Path("s.yaml").write_text(FOUR_JOB_STUDY)
    port = find_free_port()
    address = f"127.0.0.1:{port}"
    ray_command = [Path(sys.executable).with_name("ray")]
    start_arguments = ["start", "--block", "--num-cpus=1", "--node-ip-address=127.0.0.1", "--disable-usage-stats"]
    start_arguments += ["--object-store-memory=100000000"]
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    nodes = []
    for node_arguments in (["--head", f"--port={port}", "--include-dashboard=false"], [f"--address={address}"]):
        nodes.append(start_process(*start_arguments, *node_arguments, command=ray_command))
        assert any("Ray runtime started" in line for line in nodes[-1].stdout)

    oversized_study = start_process("study", "s.yaml", "out=large", "cores=2", f"ray={address}")
    assert "no Ray node has them" in oversized_study.communicate(timeout=120)[0]
    assert oversized_study.returncode == 2

    monkeypatch.setenv("LSR_HOME", str(Path("driver-store").absolute()))
    process = start_process("study", "s.yaml", "out=killed", f"ray={address}")
    wait_until(lambda: find_partial_runs("killed"), process)
    # A worker runs its job in its own process, so it has the job's log open.
    log_path = str(find_partial_runs("killed")[0].absolute() / "log.txt")
    workers_by_node = [find_ray_workers(node) for node in nodes]
    assert all(workers_by_node)
    workers = workers_by_node[0] + workers_by_node[1]
    (target_worker,) = [worker for worker in workers if log_path in [file.path for file in worker.open_files()]]
    target_worker.kill()
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
    assert len(registry.list_versions()) == 4
    assert Path("killed/results.csv").read_text() == uninterrupted_csv
