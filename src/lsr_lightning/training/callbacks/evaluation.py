"""Records each evaluation, and keeps result.json up to date."""

from typing import Any

from lightning.pytorch import Callback

from lsr_lightning.evaluation.evaluator import EvaluationResult
from lsr_lightning.training.modules import TrainableModule
from lsr_lightning.training.recorder import MetricRecorder


class EvaluationCallback(Callback):
    """An evaluation is recorded once for each step count, however often a run is resumed."""

    def __init__(self, module: TrainableModule, recorder: MetricRecorder) -> None:
        self.module = module
        self.recorder = recorder
        self.result: EvaluationResult | None = None  # the latest in this process
        evaluations = [record for record in recorder.run.read_metrics() if "interventions" not in record]
        self.evaluated_steps = max((record["steps"] for record in evaluations), default=-1)

    def on_train_start(self, *_: Any) -> None:
        """Repeats an evaluation that a signal cut short, before the weights change."""
        module = self.module
        interval = module.config.eval_every
        if not (module.config.eval and interval) or module.is_finished or module.env_steps != module.completed_steps:
            return
        steps = module.iteration_count * module.config.iteration_steps
        ends_epoch = steps > 0 and steps // interval > (steps - module.config.iteration_steps) // interval
        if ends_epoch and self.evaluated_steps < module.env_steps:
            self._record(module.evaluate())

    def on_validation_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, *_: Any) -> None:
        self._record(outputs)

    def get_final_result(self) -> EvaluationResult | None:
        """Evaluates unless the last iteration already has. Returns None with `eval=false`, or after a stop signal."""
        if not self.module.config.eval:
            self._write_result({})
            return None
        if self.result is None or self.evaluated_steps != self.module.env_steps:
            self._record(self.module.evaluate())
        return self.result

    def _record(self, result: EvaluationResult | None) -> None:
        self.result = result
        if result is None:
            return
        self._write_result(result.metrics)
        if self.evaluated_steps != self.module.env_steps:
            self.evaluated_steps = self.module.env_steps
            self.recorder.record(result.metrics, self.module.env_steps)

    def _write_result(self, metrics: dict[str, float]) -> None:
        self.recorder.run.write_result(metrics | self.module.get_counters() | {"seconds": self.recorder.seconds})
