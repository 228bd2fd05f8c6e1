"""The base class of LightningModules that collect their own data."""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lsr_lightning.config.compose import config_to_dict
from lsr_lightning.config.schema import RunConfig
from lsr_lightning.errors import InputError, RunError
from lsr_lightning.utils.cpu import get_available_cpu_count, use_single_torch_thread
from lsr_lightning.utils.distributed import gather_to_rank_zero
from lsr_lightning.utils.seeding import derive_seed
from lsr_lightning.utils.signals import SignalHandler

# The samples of each metric in one iteration. Most metrics have a single sample.
Metrics = dict[str, list[float]]


class IterationPaused(Exception):
    """An iteration was cut short by a stop signal, by a checkpoint that is due, or by the step limit."""


def iteration(training_step: Callable[..., Metrics]) -> Callable[..., Metrics]:
    """Decorates `training_step`: repeats it after each `IterationPaused`, then advances `global_step` by one."""

    @functools.wraps(training_step)
    def run_iteration(module: "OnlineModule", batch: Any = None, batch_idx: int = 0) -> Metrics:
        metrics = None
        while metrics is None and not module.is_finished:
            try:
                with use_single_torch_thread(), module.enter_iteration():
                    metrics = training_step(module, batch, batch_idx)
            except IterationPaused:
                if not module.is_finished:
                    module.on_pause()
        module.advance_global_step()
        return metrics or {}

    return run_iteration


class OnlineModule(LightningModule, ABC):
    """A training step is one iteration of collecting and learning, and an epoch is `eval_every` env steps.

    Lightning prefetches from a dataloader, which would run a collector ahead of the weights and of the checkpoint.
    So the dataloader only counts iterations, and `training_step` collects.

    Attributes:
        step_limit: The env steps at which training stops.
        checkpoint_deadline: The `time.monotonic` at which a long iteration pauses, and calls `on_pause`.
        sends_metrics_to_loggers: If false, logged metrics reach only callbacks.
    """

    run_type: str  # `train` or `transfer`
    agent: Any  # the policies that act, on the CPU
    config: RunConfig

    def __init__(self, config: RunConfig) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.save_hyperparameters(config_to_dict(config))
        self.config = config
        self.step_limit = config.steps
        self.env_steps = 0
        self.intervention_count = 0
        self.signals = SignalHandler(config.world_size > 1)
        self.checkpoint_deadline = math.inf
        self.on_pause: Callable[[], None] = lambda: None
        self.sends_metrics_to_loggers = True
        self.is_rollout_ready = False
        self._is_fitting = False
        self._loaded_rank_state: dict[str, Any] | None = None

    @abstractmethod
    def setup_rollout(self, state: dict[str, Any] | None = None) -> None:
        """Creates this rank's envs and buffers, and restores them from `state`, the result of `rank_state_dict`.

        It must set `is_rollout_ready`.
        """

    @abstractmethod
    def rank_state_dict(self) -> dict[str, Any]:
        """Returns the state that differs between ranks: simulators, buffers and random generators."""

    @property
    @abstractmethod
    def is_finished(self) -> bool:
        """Whether `step_limit` leaves no room for more work."""

    @property
    @abstractmethod
    def iteration_count(self) -> int:
        """The number of complete iterations."""

    @property
    def completed_steps(self) -> int:
        """`env_steps` at the end of the last complete iteration."""
        return self.env_steps

    @property
    def core_count(self) -> int:
        return self.config.cores or max(1, get_available_cpu_count() // self.config.trainer.devices)

    @property
    def schedule_progress(self) -> float:
        """The fraction of `schedule_steps` that has been completed, at most 1."""
        return min(1.0, self.completed_steps / (self.config.schedule_steps or 1))

    def get_lr_multiplier(self, final_multiplier: float) -> float:
        """Decays quadratically from 1 to `final_multiplier`, so that the last policy converges."""
        return 1 - (1 - final_multiplier) * self.schedule_progress**2

    def get_counters(self) -> dict[str, float]:
        """Returns the totals of the whole run, over all ranks."""
        return {"steps": self.env_steps, "interventions": self.intervention_count}

    def get_partial_metrics(self) -> dict[str, float]:
        """Returns the metrics of an incomplete iteration."""
        return {}

    def enter_iteration(self) -> AbstractContextManager[None]:
        """Returns the context of one attempt at an iteration."""
        return nullcontext()

    def close(self) -> None:
        """Releases the envs and threads. They outlive `Trainer.fit`, so that a later call continues without a reset."""

    def build_generator(self, stream: str, state: Tensor | None) -> torch.Generator:
        """Returns this rank's generator for the named random `stream`, restored from `state` if that is given."""
        generator = torch.Generator(self.device).manual_seed(self.derive_rank_seed(stream))
        if state is not None and state.shape == generator.get_state().shape:
            generator.set_state(state)
        elif state is not None:  # the run has moved between the CPU and a GPU, whose generators differ
            generator.manual_seed(self.derive_rank_seed(f"{stream} from step {self.env_steps}"))
        return generator

    def derive_rank_seed(self, stream: str) -> int:
        return derive_seed(self.config.seed, stream, self.global_rank)

    def log_iteration(self, values: Mapping[str, Tensor | float]) -> Metrics:
        """Logs the mean of each value, and the counters. Raises `RunError` at the first value that is not finite."""
        metrics = {}
        for name, value in values.items():
            samples = value.flatten().tolist() if isinstance(value, Tensor) else [value]
            for sample in samples:
                if not math.isfinite(sample):
                    raise RunError(f"{name} is {sample} at step {self.env_steps:,}")
            if samples:
                metrics[name] = [float(sample) for sample in samples]
        if self._is_fitting:
            means = {name: sum(samples) / len(samples) for name, samples in metrics.items()}
            counters = {name: float(value) for name, value in self.get_counters().items()}
            self.log_dict(means | counters, logger=None if self.sends_metrics_to_loggers else False, batch_size=1)
        return metrics

    def advance_global_step(self) -> None:
        """Lightning counts the steps of its optimizer wrappers, so one of them takes a step without gradients."""
        if self._is_fitting:
            optimizers = self.optimizers()
            optimizer = optimizers[0] if isinstance(optimizers, list) else optimizers
            optimizer.zero_grad(set_to_none=True)
            optimizer.step()

    def train_dataloader(self) -> "_EpochIterations":
        return _EpochIterations(self)

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        if trainer.precision != "32-true":
            raise InputError(f"Trainer(precision={trainer.precision!r}) is not supported; set learner.precision")
        if trainer.strategy.root_device.type not in ("cpu", "cuda"):
            raise InputError(f"{trainer.strategy.root_device.type} is not supported; use Trainer(accelerator='cpu')")
        if trainer.world_size != self.config.world_size:
            trainer_config = replace(self.config.trainer, devices=trainer.num_devices, num_nodes=trainer.num_nodes)
            self.config = replace(self.config, trainer=trainer_config)

    def on_fit_start(self) -> None:
        self._is_fitting = True
        if self._loaded_rank_state is not None or not self.is_rollout_ready:
            self.setup_rollout(self._loaded_rank_state)
            self._loaded_rank_state = None

    def on_train_start(self) -> None:
        if self.is_finished:
            self.trainer.should_stop = True

    def on_train_batch_end(self, *_: Any) -> None:
        # `should_stop` also makes Lightning log and validate this last step.
        if self.is_finished or self.global_step == self.trainer.max_steps:
            self.trainer.should_stop = True

    def on_fit_end(self) -> None:
        self._is_fitting = False

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(self.get_counters())
        checkpoint.update(kind=self.run_type, config=config_to_dict(self.config), agent=self.agent.state_dict())
        is_weights_only = "optimizer_states" not in checkpoint
        if not is_weights_only:
            state = self._loaded_rank_state or (self.rank_state_dict() if self.is_rollout_ready else None)
            checkpoint["ranks"] = gather_to_rank_zero(state)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.agent.load_state_dict(checkpoint["agent"])
        if self.trainer.state.fn == "fit":
            self.load_training_state(checkpoint)

    def load_training_state(self, checkpoint: dict[str, Any]) -> None:
        """Restores the counters. The envs and buffers follow in `on_fit_start`, when the device is known."""
        if "ranks" not in checkpoint:
            raise InputError("this checkpoint holds only weights; start from them with `load_from_checkpoint`")
        if len(checkpoint["ranks"]) != self.config.world_size:
            rank_count = len(checkpoint["ranks"])
            raise InputError(f"the checkpoint has {rank_count} rank(s), not {self.config.world_size}")
        self.env_steps = checkpoint["steps"]
        self.intervention_count = checkpoint["interventions"]
        self._loaded_rank_state = checkpoint["ranks"][self.global_rank]
        _complete_finished_epoch(checkpoint["loops"]["fit_loop"])


def _complete_finished_epoch(fit_loop: dict[str, Any]) -> None:
    """With `max_steps`, Lightning would repeat the end of a finished epoch without metrics, and EarlyStopping fail."""
    epochs = fit_loop["epoch_progress"]
    if epochs["total"]["processed"] == epochs["total"]["ready"]:
        for counts in epochs.values():
            counts["completed"] = counts["processed"]
        batches = fit_loop["epoch_loop.batch_progress"]
        batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)


class _EpochIterations:
    """Yields once for each iteration until the next multiple of `eval_every` env steps."""

    def __init__(self, module: OnlineModule) -> None:
        self.module = module

    def __iter__(self) -> Iterator[int]:
        config = self.module.config
        has_own_interval = not isinstance(self.module.trainer.val_check_interval, float)
        if has_own_interval or not config.eval_every:
            return itertools.count()
        steps = self.module.iteration_count * config.iteration_steps
        remaining_steps = config.eval_every - steps % config.eval_every
        return iter(range(math.ceil(remaining_steps / config.iteration_steps)))
