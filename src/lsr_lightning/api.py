"""The Python equivalents of the commands. `train` and `transfer` validate their settings before importing torch."""

import os
import re
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from lsr_lightning.config.compose import compose_transfer_config
from lsr_lightning.config.yaml_io import parse_overrides
from lsr_lightning.errors import make_unknown_name_error
from lsr_lightning.runs.run_directory import Run, is_global_zero
from lsr_lightning.training.settings import compose_train_config
from lsr_lightning.utils.files import expand_user_path

SCENES = ("skills", "round", "recovery", "episode")


def train(
    *overrides: str,
    config: str | Path | None = None,
    loggers: Sequence[Any] = (),
    callbacks: Sequence[Any] = (),
    **settings: Any,
) -> Run:
    """Trains the players of a method, as `lsr train` does, and returns the finished run.

    Args:
        overrides: Settings as `"key=value"` strings, such as `"reset.skills=4"`.
        config: A YAML file of settings, over which the other arguments take precedence.
        loggers: Lightning loggers to use in addition to MLflow.
        callbacks: Lightning callbacks. Each evaluation is a validation epoch.
        settings: Settings as keywords, with a dict for a section: `task="ant", learner={"width": 64}`.
    """
    train_config = compose_train_config(parse_overrides(overrides) | settings, config)
    run = Run.from_config(train_config)
    from lsr_lightning.training import launch

    return launch.train(train_config, run, loggers, callbacks)


def transfer(
    *overrides: str,
    config: str | Path | None = None,
    loggers: Sequence[Any] = (),
    callbacks: Sequence[Any] = (),
    **settings: Any,
) -> Run:
    """Trains a controller over frozen skills, as `lsr transfer` does. The arguments are those of `train`."""
    transfer_config = compose_transfer_config(parse_overrides(overrides) | settings, config)
    run = Run.from_config(transfer_config)
    from lsr_lightning.training import launch

    return launch.transfer(transfer_config, run, loggers, callbacks)


def resume(
    run: str | os.PathLike[str],
    *overrides: str,
    loggers: Sequence[Any] = (),
    callbacks: Sequence[Any] = (),
    **settings: Any,
) -> Run:
    """Continues `run` from its latest checkpoint, as `lsr resume` does. The setting `steps` is the new total."""
    settings = parse_overrides(overrides) | settings
    existing_run = Run.from_directory(run)
    from lsr_lightning.training import launch

    with existing_run.acquire_lock() if is_global_zero() else nullcontext():
        return launch.resume(existing_run, settings, loggers, callbacks)


def load(source: str | os.PathLike[str]) -> Any:
    """Returns the `Agent` or `TransferAgent` of `source`: a run directory, a checkpoint or a `models:/` URI."""
    from lsr_lightning.runs.loading import load_source, restore_agent

    checkpoint, _ = load_source(source)
    return restore_agent(checkpoint)


def video(
    source: str | os.PathLike[str], out: str | Path | None = None, show: str | None = None, skill: int = 0
) -> Path:
    """Renders a video, as `lsr video` does, and returns its path.

    Args:
        source: A run directory, a checkpoint or a `models:/` URI.
        out: An .mp4 or .gif file. The default is `<show>.mp4` in the run directory.
        show: One of `SCENES`. The default is `skills`, or `episode` for a transfer run.
        skill: The index of the skill that acts in a `round`.
    """
    if show not in (None, *SCENES):
        raise make_unknown_name_error("scene", str(show), SCENES)
    from lsr_lightning.visualization.video import get_default_scene, write_video

    agent = load(source)
    show = show or get_default_scene(agent)
    path = expand_user_path(out) if out else _get_default_output_directory(source) / f"{show}.mp4"
    write_video(agent, show, skill, path)
    return path


def export(source: str | os.PathLike[str], out: str | Path | None = None) -> list[Path]:
    """Writes the policies into the directory `out`, as `lsr export` does, and returns the files' paths."""
    from lsr_lightning.runs.deployment import write_deployment_file
    from lsr_lightning.runs.export import export_onnx

    output_directory = expand_user_path(out) if out else _get_default_output_directory(source) / "onnx"
    agent = load(source)
    return export_onnx(agent, output_directory) + write_deployment_file(agent, output_directory)


def _get_default_output_directory(source: str | os.PathLike[str]) -> Path:
    """Returns `source` if it is a run directory, and otherwise a relative path that is named after it."""
    path = expand_user_path(source)
    if path.is_dir():
        return path
    return Path(re.sub(r"\W+", "-", str(source)).strip("-"))
