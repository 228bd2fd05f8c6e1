"""Records the mean training metrics of each `log_every` env steps."""

import sys
from collections import defaultdict
from statistics import fmean
from typing import Any

from lightning.pytorch import Callback
from tqdm import tqdm

from lsr_lightning.game.online_module import OnlineModule
from lsr_lightning.training.recorder import MetricRecorder

# For a metric that is a fraction of steps: the threshold, and the warning to print once above it.
_WARNINGS = {
    "world/stuck": (0.25, "robots were stuck for {:.0%} of the latest steps; only a failure causes a reset"),
    "world/late": (0.05, "{:.0%} of the latest steps were late; lower control_hz or learner.updates_per_step"),
}


class MetricsCallback(Callback):
    """Records only between iterations, so that a pause or a resume does not change the records."""

    def __init__(self, module: OnlineModule, recorder: MetricRecorder) -> None:
        self.module = module
        self.recorder = recorder
        self.samples: dict[str, list[float]] = defaultdict(list)
        self.warned_keys: set[str] = set()

    def on_train_start(self, *_: Any) -> None:
        self.interval_index = self._get_interval_index()

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, *_: Any) -> None:
        for name, samples in outputs.items():
            self.samples[name] += samples
        is_interval_complete = self._get_interval_index() > self.interval_index
        if is_interval_complete or self.module.is_finished:
            self._record()
        if is_interval_complete:
            self.samples.clear()
            self.interval_index = self._get_interval_index()

    def on_train_end(self, *_: Any) -> None:
        if self.samples and not self.module.is_finished:  # a callback has stopped the run
            self._record()

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(unlogged_metrics=dict(self.samples), seconds=self.recorder.seconds)

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        self.samples.update(checkpoint["unlogged_metrics"])

    def _get_interval_index(self) -> int:
        return self.module.completed_steps // self.module.config.log_every

    def _record(self) -> None:
        metrics = self.module.get_partial_metrics() | {name: fmean(samples) for name, samples in self.samples.items()}
        for key, (threshold, message) in _WARNINGS.items():
            if metrics.get(key, 0) > threshold and key not in self.warned_keys:
                self.warned_keys.add(key)
                tqdm.write(f"lsr: {message.format(metrics[key])}", file=sys.stderr)
        counters = self.module.get_counters()
        del counters["steps"]
        self.recorder.record(metrics | counters, self.module.env_steps)
