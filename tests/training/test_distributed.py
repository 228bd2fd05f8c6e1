import os
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest
import torch
from helpers import assert_nested_equal, find_free_port, load_final_state, start_process, wait_until

from lsr_lightning.runs.run_directory import Run
from lsr_lightning.tracking import mlflow_store

# The command line, with each rank also saving its own weights.
SCRIPT = """
import sys, torch
from lsr_lightning.cli import main
from lsr_lightning.game.online_module import OnlineModule
OnlineModule.on_train_end = lambda self: torch.save(self.state_dict(), f"rank-{self.global_rank}.pt")
sys.exit(main())
"""
SMOKE = ["train", "task=point", "preset=smoke", "novelty=true", "vice=true", "schedule_steps=5000"]
SLOW = pytest.mark.slow


def launch_ranks(launcher, *arguments):
    Path("ranks.py").write_text(SCRIPT)
    if launcher == "built-in":
        return [start_process("ranks.py", *arguments, "trainer.devices=2", command=[sys.executable])]
    torchrun = (
        f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {find_free_port()} --node-rank"
    )
    return [
        start_process(
            str(node), "ranks.py", *arguments, "trainer.num_nodes=2", command=[sys.executable, *torchrun.split()]
        )
        for node in range(2)
    ]


def run_ranks(launcher, *arguments):
    for process in launch_ranks(launcher, *arguments):
        output = process.communicate(timeout=300)[0]
        assert process.returncode == 0, output
    assert_nested_equal(torch.load("rank-0.pt"), torch.load("rank-1.pt"))


def start_training_ranks(launcher):
    """Returns the launched processes, and those of ranks 0 and 1, once they are training."""
    processes = launch_ranks(launcher, *SMOKE, "steps=1e9", "out=cut")
    wait_until(lambda: len(Run(Path("cut")).read_metrics()) > 2, processes[0])
    launched = [psutil.Process(process.pid) for process in processes]
    descendants = [member for process in launched for member in (process, *process.children())]
    # A rank has other children, such as multiprocessing's resource tracker.
    return processes, [
        member for member in descendants if member.cmdline()[1] != "-m" and "ranks.py" in str(member.cmdline())
    ]


@SLOW
def test_two_ranks_keep_identical_weights_and_normalizers():
    run_ranks("built-in", *SMOKE, "out=run")
    state = load_final_state("run")
    assert (len(state["ranks"]), state["steps"]) == (2, 1200)
    assert (
        state["state_dict"]["reset_player.algorithms.0._extra_state"] == (1200 - 200) * 0.1 / 2
    )  # as many as on one rank


@SLOW
def test_script_continues_on_first_rank_after_training():
    Path("script.py").write_text(
        "import lsr_lightning as lsr\n"
        "run = lsr.train(task='point', preset='smoke', trainer={'devices': 2})\n"
        "print('then', lsr.transfer(task='waypoints', preset='smoke', steps=200, skills=run).result['steps'])\n"
    )
    process = start_process("script.py", command=[sys.executable])
    assert (process.communicate(timeout=120)[0].count("then 200"), process.returncode) == (1, 0)


@SLOW
@pytest.mark.parametrize("launcher", ["built-in", "torchrun"])
def test_two_ranks_learn_point_in_separate_envs(launcher, monkeypatch, tmp_path):
    monkeypatch.setenv("LSR_HOME", str(tmp_path / "store"))
    run_ranks(launcher, "train", "task=point", "steps=32_000", "novelty=true", "robots=8", "eval_every=0")
    (run,) = map(Run, Path("runs").iterdir())
    assert (run.result["success"], run.result["steps"]) == (1, 32_000)
    assert run.result["skill_reach"] > 5
    first, second = load_final_state(run)["ranks"]
    assert not torch.equal(first["worker"]["env"]["world"]["physics"], second["worker"]["env"]["world"]["physics"])
    client, experiment = mlflow_store.connect()
    assert len(client.search_runs([experiment])) == 1


@SLOW
@pytest.mark.parametrize("launcher", ["built-in", "torchrun"])
@pytest.mark.parametrize("rank", [0, 1])
def test_signal_to_either_rank_stops_both_and_resumes_exactly(launcher, rank):
    processes, ranks = start_training_ranks(launcher)
    ranks[rank].send_signal(signal.SIGTERM)
    outputs = [process.communicate(timeout=120)[0] for process in processes]
    assert all(process.returncode for process in processes)
    assert "lsr resume cut" in outputs[0]
    total = f"steps={load_final_state('cut')['steps'] + 600}"
    run_ranks(launcher, "resume", "cut", total)
    run_ranks(launcher, *SMOKE, total, "out=whole")
    assert_nested_equal(load_final_state("cut"), load_final_state("whole"))


@SLOW
@pytest.mark.parametrize("launcher", ["built-in", "torchrun"])
@pytest.mark.parametrize("rank", [0, 1])
def test_killed_rank_ends_all_processes(launcher, rank):
    processes, ranks = start_training_ranks(launcher)
    os.kill(ranks[rank].pid, signal.SIGKILL)
    for process in processes:
        process.communicate(timeout=120)  # the pipe closes only when every rank has gone
        assert process.returncode != 0


@SLOW
@pytest.mark.parametrize("launcher", ["built-in", "torchrun"])
def test_controller_learns_on_two_ranks_and_resumes_exactly(launcher, point_run):
    arguments = ["transfer", "task=waypoints", f"skills={point_run.path}", "steps=60_000", "robots=16"]
    run_ranks(launcher, *arguments, "out=whole", "checkpoint_seconds=0", "keep_checkpoints=30")
    assert Run(Path("whole")).result["success"] == 1
    for path in Run(Path(shutil.copytree("whole", "cut"))).list_checkpoints()[:-1]:
        path.unlink()
    run_ranks(launcher, "resume", "cut")
    assert_nested_equal(load_final_state("cut"), load_final_state("whole"))
