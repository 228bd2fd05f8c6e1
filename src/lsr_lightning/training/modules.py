"""The public LightningModules. They add what needs the layers above the game: settings, evaluation and stored runs."""

import os
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from lsr_lightning.config.compose import compose_transfer_config, merge_layers, parse_user_layers, resolve_paths
from lsr_lightning.config.fields import coerce_value
from lsr_lightning.config.schema import RunConfig, TrainConfig, TransferConfig
from lsr_lightning.config.yaml_io import flatten_dict, parse_overrides, unflatten_dict
from lsr_lightning.errors import InputError
from lsr_lightning.evaluation.evaluator import EvaluationResult, make_evaluator
from lsr_lightning.game import reset_game
from lsr_lightning.game.agent_builder import build_task
from lsr_lightning.game.online_module import OnlineModule
from lsr_lightning.hierarchy import meta_controller
from lsr_lightning.runs.checkpoint import load_checkpoint
from lsr_lightning.runs.loading import load_skills, restore_skills
from lsr_lightning.runs.migrations import FORMAT_VERSION, migrate_checkpoint
from lsr_lightning.tasks.demonstrations import SCRIPTED
from lsr_lightning.training.settings import compose_train_config
from lsr_lightning.training.warm_start import warm_start
from lsr_lightning.utils.cpu import use_single_torch_thread
from lsr_lightning.utils.files import expand_user_path

_NO_STEP_LIMIT = 10**15
# The envs, buffers and counters in a checkpoint are valid only under the same values of these.
_STATE_KEYS = ("robots", "collect", "players", "learner.buffer_size", "controller.buffer_size", "skill_steps")


class TrainableModule(OnlineModule):
    """The constructors, validation and checkpoint format that `ResetGame` and `MetaController` share."""

    config_class: type[RunConfig]
    has_default_steps = False  # whether `steps` is a preset's, which a Trainer's `max_steps` replaces

    @classmethod
    @abstractmethod
    def compose_config(cls, settings: Mapping[str, Any], file: str | Path | None) -> Any:
        """Merges `settings` and the YAML `file` over the presets."""

    @classmethod
    @abstractmethod
    def from_config(cls, config: Any) -> Self:
        """Builds the module for a new run."""

    @classmethod
    @abstractmethod
    def from_checkpoint(cls, config: Any, checkpoint: dict[str, Any]) -> Self:
        """Builds the module around the task and the inputs that `checkpoint` holds, without loading its weights."""

    @classmethod
    def from_settings(cls, *overrides: str, config: str | Path | None = None, **settings: Any) -> Self:
        """Builds the module from settings, which are given as to `lsr_lightning.train`."""
        settings = parse_overrides(overrides) | settings
        module = cls.from_config(cls.compose_config(settings, config))
        user_layers = parse_user_layers(cls.config_class, settings, config)
        module.has_default_steps = not any("steps" in layer for layer in user_layers)
        return module

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | os.PathLike[str],
        map_location: Any = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **settings: Any,
    ) -> Self:
        """Returns a module on the CPU with the checkpoint's weights. `settings` override the stored ones.

        As with any LightningModule, training it starts a new run; `Trainer.fit(ckpt_path=...)` continues the old one.
        `map_location` and `weights_only` have no effect, because no pickled code is ever run.
        """
        path = expand_user_path(checkpoint_path)
        checkpoint = load_checkpoint(path)
        cls._require_run_type(checkpoint)
        if "state_dict" not in checkpoint:
            raise InputError(f"{path} holds only the policies; use lsr_lightning.load, or from_settings(init=...)")
        overrides = coerce_value(unflatten_dict(settings), cls.config_class)
        if cls.config_class is TrainConfig:
            overrides["init"] = str(path.resolve())  # so that the warm-up uses these weights, not random actions
        module = cls.from_checkpoint(merge_layers(cls.config_class, checkpoint["config"], overrides), checkpoint)
        module.load_state_dict(checkpoint["state_dict"], strict=strict is not False)
        module.has_default_steps = checkpoint.get("has_default_steps", False) and "steps" not in overrides
        return module

    def evaluate(self) -> EvaluationResult | None:
        """Measures the agent in envs of its own. Returns None if a stop signal arrives first."""
        with self.signals.interruptible(), use_single_torch_thread():
            if not self.signals.received:
                return self._evaluator()
        return None

    def val_dataloader(self) -> range:
        return range(1)

    def validation_step(self, batch: Any, batch_idx: int) -> Any:
        """Logs the metrics of `result.json`. Only the first rank evaluates, and returns the `EvaluationResult`."""
        result = self.evaluate() if self.trainer.is_global_zero else None
        metrics = self.trainer.strategy.broadcast(result.metrics if result else None)
        if metrics is None:
            self.on_pause()
            return None
        logger = None if self.sends_metrics_to_loggers else False  # True would warn if the Trainer has no logger
        self.log_dict(metrics, prog_bar=True, logger=logger, batch_size=1, sync_dist=True)
        return result

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "validate" and isinstance(self.config, TrainConfig):
            self.config.require_simulated_task("eval")
        if stage == "fit":
            if not self.config.eval:
                self.trainer.limit_val_batches = 0
            has_no_limit = self.has_default_steps and self.trainer.max_steps > 0
            self.step_limit = _NO_STEP_LIMIT if has_no_limit else self.config.steps

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint.update(format=FORMAT_VERSION, has_default_steps=self.has_default_steps)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate_checkpoint(checkpoint, "ckpt_path")
        self._require_run_type(checkpoint)
        super().on_load_checkpoint(checkpoint)

    def load_training_state(self, checkpoint: dict[str, Any]) -> None:
        stored_settings = flatten_dict(checkpoint["config"])
        settings = flatten_dict(self.hparams)
        for key in _STATE_KEYS:
            if stored_settings.get(key) != settings.get(key):
                raise InputError(f"ckpt_path was trained with {key}={stored_settings[key]}, not {settings[key]}")
        super().load_training_state(checkpoint)

    @cached_property
    def _evaluator(self) -> Any:
        return make_evaluator(self.agent, self.core_count)

    @classmethod
    def _require_run_type(cls, checkpoint: dict[str, Any]) -> None:
        if checkpoint["kind"] != cls.run_type:
            raise InputError(f"{cls.__name__} cannot load the checkpoint of a {checkpoint['kind']} run")


class ResetGame(TrainableModule, reset_game.ResetGame):
    """The reset game, for any Lightning Trainer. `game/reset_game.py` holds the algorithm."""

    config_class = TrainConfig
    config: TrainConfig

    @classmethod
    def compose_config(cls, settings: Mapping[str, Any], file: str | Path | None) -> TrainConfig:
        return compose_train_config(settings, file)

    @classmethod
    def from_config(cls, config: TrainConfig) -> Self:
        if config.goal_examples:
            config = replace(config, goal_examples=str(expand_user_path(config.goal_examples).absolute()))
        if config.demonstrations != SCRIPTED:
            config = replace(config, demonstrations=resolve_paths(config.demonstrations))
        config = replace(config, goals=resolve_paths(config.goals))
        module = cls(config)
        if config.init:
            try:
                module.config = replace(config, init=warm_start(module, config.init))
            except BaseException:
                module.close()
                raise
        return module

    @classmethod
    def from_checkpoint(cls, config: TrainConfig, checkpoint: dict[str, Any]) -> Self:
        goal_examples = checkpoint["state_dict"].get("objective.examples")
        task = build_task(config, checkpoint["agent"])
        has_same_inputs = all(
            getattr(config, key) == checkpoint["config"].get(key) for key in ("goals", "demonstrations")
        )
        input_data = checkpoint.get("input_data") if has_same_inputs else None
        return cls(config, task, None if goal_examples is None else goal_examples.clone(), input_data)


class MetaController(TrainableModule, meta_controller.MetaController):
    """The controller over frozen skills, for any Lightning Trainer. `hierarchy/` holds the algorithm."""

    config_class = TransferConfig
    config: TransferConfig

    @classmethod
    def compose_config(cls, settings: Mapping[str, Any], file: str | Path | None) -> TransferConfig:
        return compose_transfer_config(settings, file)

    @classmethod
    def from_config(cls, config: TransferConfig) -> Self:
        skills, source_uri = load_skills(config.skills)
        return cls(replace(config, skills=source_uri), skills)  # an alias may move; the run records the version

    @classmethod
    def from_checkpoint(cls, config: TransferConfig, checkpoint: dict[str, Any]) -> Self:
        return cls(config, restore_skills(checkpoint))
