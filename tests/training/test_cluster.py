"""Several ranks, and runs under SLURM."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import EXAMPLES, load_final_state, make_config, start_process

import lsr_lightning

SBATCH_ENV = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_NAME": "lsr",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
    "SLURM_NODEID": "0",
}


@pytest.mark.parametrize(("overrides", "num_envs"), [("trainer.devices=2", 16), ("trainer.devices=2 robots=32", 32)])
def test_default_env_count_is_divided_among_ranks(overrides, num_envs):
    assert make_config(f"task=ant preset=fast {overrides}").robots == num_envs


def test_single_rank_ignores_slurm_task_count_and_hpc_checkpoint(monkeypatch):
    for key, value in (SBATCH_ENV | {"SLURM_NTASKS": "4"}).items():
        monkeypatch.setenv(key, value)
    Path("hpc_ckpt_1.ckpt").touch()
    run = lsr_lightning.train(task="point", preset="smoke", steps=100, eval=False, tracking=False)
    assert run.result["steps"] == 100


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher", ["", "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"]
)
def test_two_ranks_connect_in_single_slurm_task(launcher):
    arguments = f"{launcher} -m lsr_lightning train task=point preset=smoke steps=400 trainer.devices=2 tracking=false"
    environment = os.environ | SBATCH_ENV | {"SLURM_NTASKS": "1"}
    process = start_process(*arguments.split(), command=[sys.executable], env=environment)
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    (run,) = Path("runs").iterdir()
    state = load_final_state(run)
    assert (len(state["ranks"]), state["steps"]) == (2, 400)


def test_slurm_script_separates_array_elements():
    Path("srun").write_text(f'#!/bin/sh\necho "$@"\nexit {128 + 10}')
    Path("scontrol").write_text('#!/bin/sh\necho "$@"')
    for name in ("srun", "scontrol"):
        Path(name).chmod(0o755)
    variables = {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "2", "PATH": f"{Path.cwd()}:{os.environ['PATH']}"}
    variables |= SBATCH_ENV | dict.fromkeys(
        ["SLURM_CPUS_PER_TASK", "SLURM_JOB_NUM_NODES", "SLURM_NTASKS_PER_NODE"], "1"
    )
    script = ["bash", EXAMPLES.parent / "tools/slurm.sh", "runs/ant", "task=ant"]
    output = subprocess.run(script, env=variables, capture_output=True, text=True).stdout
    srun_arguments, scontrol_arguments = output.splitlines()
    assert {"tracking=false", "seed=2", "out=runs/ant-2"} < set(srun_arguments.split())
    assert scontrol_arguments == "requeue 7_2"
