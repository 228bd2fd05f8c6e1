"""Runs a module under a Trainer, in a run directory, from its start or its checkpoint to its summary."""

import shlex
import signal
import sys
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger

from lsr_lightning.config.compose import config_to_dict
from lsr_lightning.config.schema import TrainConfig, TransferConfig
from lsr_lightning.errors import InputError, RunInterrupted
from lsr_lightning.evaluation.assessment import Assessment
from lsr_lightning.game.agent import Agent
from lsr_lightning.game.update_schedule import validate_update_schedule
from lsr_lightning.runs.checkpoint import load_latest_checkpoint
from lsr_lightning.runs.loading import extract_counters, restore_skills
from lsr_lightning.runs.run_directory import Run
from lsr_lightning.tasks.mujoco.mjcf_task import MjcfTask
from lsr_lightning.tracking import mlflow_store
from lsr_lightning.tracking.mlflow_logger import AsyncMLflowLogger
from lsr_lightning.training.callbacks.checkpoint import CheckpointCallback
from lsr_lightning.training.callbacks.early_stopping import SuccessStopping
from lsr_lightning.training.callbacks.evaluation import EvaluationCallback
from lsr_lightning.training.callbacks.metrics import MetricsCallback
from lsr_lightning.training.callbacks.progress import ProgressCallback
from lsr_lightning.training.model_publishing import register_model
from lsr_lightning.training.modules import MetaController, ResetGame, TrainableModule
from lsr_lightning.training.recorder import MetricRecorder, build_configured_loggers, validate_loggers
from lsr_lightning.training.resume import build_resumed_module, compute_module_inputs
from lsr_lightning.training.summary import assess_module, format_summary, save_run_figures
from lsr_lightning.training.trainer import build_trainer, configure_training_runtime
from lsr_lightning.utils.files import write_text_atomic
from lsr_lightning.utils.streams import ignore_output_errors

_UPLOAD_TIMEOUT = 60.0  # seconds, after a finished run
_FAILURE_UPLOAD_TIMEOUT = 3.0


def train(config: TrainConfig, run: Run, loggers: Sequence[Logger], callbacks: Sequence[Callback]) -> Run:
    with closing(ResetGame.from_config(config)) as module:
        validate_update_schedule(config, module.components)
        return RunLauncher(module, run, loggers, callbacks).fit()


def transfer(config: TransferConfig, run: Run, loggers: Sequence[Logger], callbacks: Sequence[Callback]) -> Run:
    with closing(MetaController.from_config(config)) as module:
        return RunLauncher(module, run, loggers, callbacks).fit()


def resume(run: Run, overrides: Mapping[str, Any], loggers: Sequence[Logger], callbacks: Sequence[Callback]) -> Run:
    path, checkpoint = load_latest_checkpoint(run)
    with closing(build_resumed_module(checkpoint, overrides)) as module:
        return RunLauncher(module, run, loggers, callbacks).fit(path, checkpoint)


def publish(run: Run) -> None:
    """Sends a run that finished with `tracking=false` to MLflow, and registers its skills."""
    _, checkpoint = load_latest_checkpoint(run)
    logger = AsyncMLflowLogger(run.path, checkpoint["config"], run.read_metrics, checkpoint["mlflow_run"])
    _publish_run(logger, run, restore_skills(checkpoint) if checkpoint["kind"] == "train" else None, is_trained=True)
    logger.close("FINISHED", _UPLOAD_TIMEOUT)


class RunLauncher:
    """Only the first rank writes: to the run directory, to the loggers and to the terminal."""

    def __init__(
        self, module: TrainableModule, run: Run, loggers: Sequence[Logger] = (), callbacks: Sequence[Callback] = ()
    ) -> None:
        validate_loggers(module.config, loggers)
        if not all(isinstance(callback, Callback) for callback in callbacks):
            raise InputError("callbacks takes a list of Lightning callbacks")
        self.module = module
        self.config = module.config
        self.run = run
        self.loggers = list(loggers)
        self.callbacks = callbacks
        self.mlflow_logger: AsyncMLflowLogger | None = None
        self.status = "FAILED"  # of the MLflow run

    @ignore_output_errors()
    def fit(self, checkpoint_path: Path | None = None, checkpoint: dict[str, Any] | None = None) -> Run:
        """Trains until `steps`, or resumes from `checkpoint`, which was read from `checkpoint_path`."""
        module = self.module
        module.sends_metrics_to_loggers = False  # `MetricRecorder` sends them, against env steps
        metadata: dict[str, Any] = {"inputs": compute_module_inputs(module)}
        with configure_training_runtime(), module.signals.preserve_handlers(), ExitStack() as stack:
            callbacks = [CheckpointCallback(module, self.run, metadata), *self.callbacks]
            if self.config.stop_at_success:
                callbacks.append(SuccessStopping(self.config.stop_at_success))
            trainer = build_trainer(self.config, self.run.path, callbacks, checkpoint)
            if not trainer.is_global_zero:
                self._fit_on_other_rank(trainer, checkpoint_path)

            if checkpoint:
                self.run.truncate_to_step(checkpoint["steps"])
            else:
                self._create_run_directory(stack)
            metadata["mlflow_run"] = self._open_loggers(stack, checkpoint["mlflow_run"] if checkpoint else None)
            trainer.loggers = self.loggers
            evaluation = self._add_recording_callbacks(trainer, checkpoint["seconds"] if checkpoint else 0)
            try:
                trainer.fit(module, ckpt_path=checkpoint_path)
                module.signals.install()  # Lightning has restored the earlier handlers
                assessment, figures = self._finish_run(evaluation)
            except RunInterrupted:
                self._report_interruption()
                raise

        model_uri = self.mlflow_logger.model_uri if self.mlflow_logger else None
        print(format_summary(module, self.run, assessment, figures, model_uri), flush=True)
        return self.run

    def _fit_on_other_rank(self, trainer: Trainer, checkpoint_path: Path | None) -> None:
        """Always raises `SystemExit`, because the rest of a user's script is for the first rank alone."""
        try:
            trainer.fit(self.module, ckpt_path=checkpoint_path)
        except RunInterrupted:
            # Lightning's launcher kills the first rank of a machine if a child's exit status is not 0.
            if trainer.local_rank == 0:
                raise
        raise SystemExit(0)

    def _create_run_directory(self, stack: ExitStack) -> None:
        if self.config.tracking:
            mlflow_store.check_connection()
        stack.enter_context(self.run.create_directory(self.config))
        if isinstance(self.module, ResetGame) and isinstance(self.module.task, MjcfTask):
            # config.yaml holds only the name of the task file.
            write_text_atomic(self.run.path / "task.sha256", self.module.task.task_spec.compute_digest())

    def _open_loggers(self, stack: ExitStack, run_key: str | None) -> str:
        """Returns the key that identifies the run in any MLflow store."""
        self.loggers += build_configured_loggers(self.config, self.run)
        if not self.config.tracking:
            return run_key or uuid.uuid4().hex
        logger = AsyncMLflowLogger(self.run.path, config_to_dict(self.config), self.run.read_metrics, run_key)
        stack.callback(
            lambda: logger.close(self.status, _UPLOAD_TIMEOUT if self.status == "FINISHED" else _FAILURE_UPLOAD_TIMEOUT)
        )
        self.mlflow_logger = logger
        self.loggers.append(logger)
        return logger.run_key

    def _add_recording_callbacks(self, trainer: Any, previous_seconds: float) -> EvaluationCallback:
        """They go first, so that a checkpoint is written after its step's metrics."""
        recorder = MetricRecorder(self.run, trainer.loggers, previous_seconds)
        evaluation = EvaluationCallback(self.module, recorder)
        callbacks = [MetricsCallback(self.module, recorder), evaluation]
        if self.config.trainer.enable_progress_bar and not trainer.progress_bar_callback:
            callbacks.append(ProgressCallback(self.module, recorder))
        trainer.callbacks[:0] = callbacks
        return evaluation

    def _finish_run(self, evaluation: EvaluationCallback) -> tuple[Assessment, list[Path]]:
        module = self.module
        result = evaluation.get_final_result()
        with module.signals.interruptible():
            if not module.signals.received:
                assessment = assess_module(module, self.run, result)
        if module.signals.received:
            raise RunInterrupted(128 + module.signals.received)
        figures = save_run_figures(module, self.run, result)
        if self.mlflow_logger:
            is_trained = not (assessment.has_untrained_player or assessment.has_static_skills)
            _publish_run(
                self.mlflow_logger, self.run, module.agent if isinstance(module, ResetGame) else None, is_trained
            )
        self.status = "FINISHED"
        return assessment, figures

    def _report_interruption(self) -> None:
        self.status = "KILLED"
        name = signal.Signals(self.module.signals.received).name
        command = f"lsr resume {shlex.quote(str(self.run.path))}"
        print(f"lsr: {name}: saved at step {self.module.env_steps:,}. To go on: {command}", file=sys.stderr)


def _publish_run(logger: AsyncMLflowLogger, run: Run, agent: Agent | None, is_trained: bool) -> None:
    """Uploads the run's files, and registers the skills of `agent` if it has any."""
    register = None
    if agent and agent.num_skills:
        name = agent.config.get_model_name(is_trained)
        checkpoint = agent.to_checkpoint() | extract_counters(run.result)
        register = partial(register_model, name=name, checkpoint=checkpoint, metrics=run.result)
    logger.publish(run.list_artifacts(), register)
