"""Writes a run's metrics to its directory and to its loggers, against env steps."""

import inspect
import sys
import time
from collections.abc import Sequence

from lightning.pytorch.loggers import Logger

from lsr_lightning.config.schema import RunConfig
from lsr_lightning.errors import InputError, format_exception
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.utils.imports import import_object, instantiate


class MetricRecorder:
    """A logger that fails is removed from `loggers`, and the run continues.

    Args:
        previous_seconds: The duration of the run before it was resumed.
    """

    def __init__(self, run: Run, loggers: list[Logger], previous_seconds: float) -> None:
        self.run = run
        self.loggers = loggers
        self.start_time = time.monotonic() - previous_seconds
        self.latest_metrics: dict[str, float] = {}

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self.start_time, 3)

    def record(self, metrics: dict[str, float], steps: int) -> None:
        self.run.append_metrics({"steps": steps, "seconds": self.seconds, **metrics})
        self.latest_metrics |= metrics
        for logger in list(self.loggers):
            try:
                logger.log_metrics(metrics, steps)
                logger.save()
            except Exception as error:
                self.loggers.remove(logger)
                message = f"{type(logger).__name__} failed ({format_exception(error)}); the run goes on"
                print(f"\nlsr: {message}", file=sys.stderr)


def validate_loggers(config: RunConfig, loggers: Sequence[Logger]) -> None:
    """Raises `InputError` for a wrong `logger` setting or argument, before the run directory is created."""
    if config.logger:
        import_object(config.logger, "logger", Logger)
    if not all(isinstance(logger, Logger) for logger in loggers):
        raise InputError("loggers takes a list of Lightning loggers")


def build_configured_loggers(config: RunConfig, run: Run) -> list[Logger]:
    """Returns the logger that the setting `logger` names, if any. Its `save_dir` defaults to the run directory."""
    if not config.logger:
        return []
    logger_class = import_object(config.logger, "logger", Logger)
    defaults = {"save_dir": str(run.path)} if "save_dir" in inspect.signature(logger_class).parameters else {}
    return [instantiate(logger_class, f"logger={config.logger}", **defaults | config.logger_args)]
