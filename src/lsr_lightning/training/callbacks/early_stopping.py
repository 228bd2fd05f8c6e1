"""The callback of `stop_at_success`."""

from typing import Any

from lightning.pytorch import Callback, Trainer

from lsr_lightning.errors import RunError


class SuccessStopping(Callback):
    """Unlike Lightning's `EarlyStopping`, it stops at equality, and ignores an evaluation that a signal cut short."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold

    def on_validation_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        metrics = trainer.strategy.broadcast(outputs.metrics if outputs else None)
        if metrics is None:
            return
        if "success" not in metrics:
            raise RunError("stop_at_success is set, but this task reports no `success`; set stop_at_success=null")
        trainer.should_stop |= metrics["success"] >= self.threshold
