"""The Lightning Trainer of `lsr train` and `lsr transfer`."""

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.plugins.io import CheckpointIO

from lsr_lightning.config.schema import RunConfig
from lsr_lightning.errors import InputError
from lsr_lightning.runs.checkpoint import save_checkpoint
from lsr_lightning.training.cluster import detect_launcher

_LIBRARY_LOGGERS = ("lightning.pytorch", "lightning.fabric", "tensordict", "torchrl")


class AtomicCheckpointIO(CheckpointIO):
    """Lightning's own plugin writes through the temporary directory, and ignores a PermissionError.

    Args:
        checkpoint: The one to resume from, which has already been read and validated.
    """

    def __init__(self, checkpoint: dict[str, Any] | None) -> None:
        super().__init__()
        self.checkpoint = checkpoint

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        save_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        assert self.checkpoint is not None
        checkpoint = dict(self.checkpoint)
        self.checkpoint.clear()  # or the caller's reference would keep a second copy of the buffers
        return checkpoint

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


def build_trainer(
    config: RunConfig, run_directory: Path, callbacks: Sequence[Callback], checkpoint: dict[str, Any] | None
) -> Trainer:
    """Raises `InputError` if `config.trainer` does not fit the machine or the launcher."""
    settings = config.trainer
    uses_gpu = settings.accelerator != "cpu" and torch.cuda.is_available()
    if (uses_gpu or settings.accelerator in ("gpu", "cuda")) and torch.cuda.device_count() < settings.devices:
        raise InputError(
            f"trainer.accelerator={settings.accelerator} needs {settings.devices} CUDA GPU(s), "
            f"and this machine has {torch.cuda.device_count()}"
        )
    environment, process_count = detect_launcher()
    if settings.num_nodes > 1 and not process_count and "NODE_RANK" not in os.environ:
        raise InputError(f"trainer.num_nodes={settings.num_nodes} needs a launcher, such as torchrun or srun")
    if process_count and process_count != config.world_size:
        raise InputError(
            f"{process_count} processes were launched, but trainer.devices × trainer.num_nodes is {config.world_size}"
        )
    try:
        return Trainer(
            accelerator="cuda" if uses_gpu else "cpu",
            devices=settings.devices,
            num_nodes=settings.num_nodes,
            strategy="ddp" if config.world_size > 1 else "auto",
            profiler=settings.profiler,
            plugins=[AtomicCheckpointIO(checkpoint), environment],
            callbacks=list(callbacks),
            default_root_dir=run_directory / "lightning",  # under SLURM, Lightning resumes from any hpc_ckpt_* here
            max_epochs=-1,
            num_sanity_val_steps=0,
            log_every_n_steps=max(1, config.log_every // config.iteration_steps),
            logger=False,
            enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
            enable_model_summary=False,
            use_distributed_sampler=False,
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(f"trainer.devices and trainer.num_nodes do not fit the launcher: {error}") from None


@contextmanager
def configure_training_runtime() -> Iterator[None]:
    """Silences the libraries' informational messages, and destroys the process group on exit."""
    previous_levels = {name: logging.getLogger(name).level for name in _LIBRARY_LOGGERS}
    for name in _LIBRARY_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning uses a deprecated name of torch
            warnings.filterwarnings("ignore", r"Found \d+ module\(s\) in eval mode")
            yield
    finally:
        for name, level in previous_levels.items():
            logging.getLogger(name).setLevel(level)
        if dist.is_initialized():
            dist.destroy_process_group()  # or a later run in this process would wait for ranks that have exited
