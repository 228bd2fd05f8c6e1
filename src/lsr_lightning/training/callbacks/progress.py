"""A progress bar over env steps. Lightning's bars count iterations, and restart with each epoch."""

import sys
from typing import Any

from lightning.pytorch import Callback
from tqdm import tqdm

from lsr_lightning.game.online_module import OnlineModule
from lsr_lightning.training.recorder import MetricRecorder

_SHOWN_METRICS = (
    "success",
    "return",
    "training_success",
    "pose_distance",
    "skill_distance",
    "skill_reach",
    "interventions",
)


class ProgressCallback(Callback):
    def __init__(self, module: OnlineModule, recorder: MetricRecorder) -> None:
        self.module = module
        self.recorder = recorder
        self.bar = tqdm(disable=True)

    def on_train_start(self, *_: Any) -> None:
        self.bar = tqdm(
            total=self.module.config.steps,
            initial=self.module.env_steps,
            unit=" steps",
            unit_scale=True,
            dynamic_ncols=True,
            smoothing=0.05,
            mininterval=0.5 if sys.stderr.isatty() else 15,
        )

    def on_train_batch_end(self, *_: Any) -> None:
        self._update()

    def on_train_end(self, *_: Any) -> None:
        self._update()
        self.bar.close()

    def on_exception(self, *_: Any) -> None:
        self.bar.close()

    def _update(self) -> None:
        latest = self.recorder.latest_metrics
        self.bar.set_postfix({key: latest[key] for key in _SHOWN_METRICS if key in latest}, refresh=False)
        self.bar.update(self.module.env_steps - self.bar.n)
