"""Detects the launcher that started this process, if any."""

import os

from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    MPIEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from lsr_lightning.errors import InputError


def detect_launcher() -> tuple[ClusterEnvironment, int]:
    """Returns the environment, and the number of processes that a launcher started, or 0 if there is none.

    Lightning takes any SLURM allocation for a launcher, although a batch script is one process.
    """
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment(), int(os.environ["WORLD_SIZE"])
    if (task_count := int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
        try:
            return SLURMEnvironment(auto_requeue=False), task_count  # requeueing would save in the middle of a step
        except RuntimeError as error:
            raise InputError(f"trainer.devices and trainer.num_nodes do not fit the launcher: {error}") from None
    if (task_count := int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1))) > 1:
        if not MPIEnvironment.detect():
            raise InputError(f"{task_count} processes were launched by MPI, which needs mpi4py")
        return MPIEnvironment(), task_count
    return LightningEnvironment(), int(os.environ.get("WORLD_SIZE", 0)) if "RANK" in os.environ else 0
