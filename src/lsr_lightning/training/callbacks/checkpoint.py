"""Saves checkpoints: at the start, at intervals, at the end, and when a signal asks the run to stop."""

import time
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint

from lsr_lightning.errors import RunError, RunInterrupted
from lsr_lightning.game.online_module import OnlineModule
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.utils.distributed import all_reduce_max


class CheckpointCallback(Checkpoint):
    """Ranks agree on when to save and when to stop, so that all do it at the same step.

    Args:
        metadata: Entries that are added to each checkpoint.
    """

    def __init__(self, module: OnlineModule, run: Run, metadata: dict[str, Any]) -> None:
        self.module = module
        self.run = run
        self.metadata = metadata
        self.last_save_time = time.monotonic()
        self.last_check_time = time.monotonic()

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        self.module.signals.install()  # replaces the SIGTERM handler that Lightning has just installed
        self.module.on_pause = self._save_if_due
        self._save()  # also on resuming, which may have changed the settings
        # After the checkpoint, so that a process that is killed before then leaves a reusable directory.
        if trainer.is_global_zero:
            self.run.write_config(self.module.config)

    def on_train_batch_end(self, *_: Any) -> None:
        self._save_if_due()

    def on_train_end(self, *_: Any) -> None:
        if not self.module.is_finished:  # a callback has stopped the run
            self.metadata["stopped_early"] = True
            self._save()

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(self.metadata)

    def _save_if_due(self) -> None:
        """Raises `RunInterrupted`, after saving, if any rank has received a stop signal."""
        module = self.module
        now = time.monotonic()
        next_check_time = now + (now - self.last_check_time)
        is_due = next_check_time - self.last_save_time >= module.config.checkpoint_seconds
        is_due_on_any_rank, signal = all_reduce_max([is_due, module.signals.received], module.device)
        if is_due_on_any_rank or signal or module.is_finished:
            self._save()
        if signal:
            module.signals.received = signal
            raise RunInterrupted(128 + signal)
        self.last_check_time = time.monotonic()

    def _save(self) -> None:
        module = self.module
        self.last_save_time = time.monotonic()
        module.checkpoint_deadline = self.last_save_time + module.config.checkpoint_seconds
        for name, value in module.state_dict().items():
            if isinstance(value, torch.Tensor) and not value.isfinite().all():
                raise RunError(f"{name} is not finite at step {module.env_steps:,}")
        module.trainer.save_checkpoint(self.run.get_checkpoint_path(module.env_steps), weights_only=False)
        if module.trainer.is_global_zero:
            for old_path in self.run.list_checkpoints()[module.config.keep_checkpoints :]:
                old_path.unlink()
