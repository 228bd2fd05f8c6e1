"""Loads demonstrations: from an .npz file, from a Minari dataset, or by running the task's scripted policy."""

import zipfile
import zlib
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from lsr_lightning.errors import InputError, format_exception, prefix_errors, require_extra
from lsr_lightning.tasks.contract import Array, Task
from lsr_lightning.utils.files import expand_user_path

SCRIPTED = "scripted"
MAX_BYTES = 1 << 30
_SCRIPTED_EPISODE_COUNT = 12
_REQUIRED_KEYS = ("observations", "actions", "next_observations")
_OPTIONAL_KEYS = ("rewards", "terminals")


def load_demonstrations(source: str, task: Task, max_steps: int) -> dict[str, Array]:
    """Returns up to `max_steps` transitions in the task's units, as finite float64 arrays.

    The keys are `observations` [T, D], `actions` [T, A], `next_observations` [T, D] and, if the source has them,
    `rewards` [T] and `terminals` [T].
    """
    with prefix_errors(f"demonstrations={source}"):
        path = expand_user_path(source)
        if source == SCRIPTED:
            arrays = record_scripted_episodes(task, _SCRIPTED_EPISODE_COUNT, np.random.default_rng(1))
        elif path.suffix and not path.is_dir():
            arrays = _read_npz(path)
        else:
            arrays = _read_minari(source, task, max_steps)
        return _validate_arrays(arrays, task, max_steps)


def record_scripted_episodes(task: Task, count: int, rng: np.random.Generator) -> dict[str, Array]:
    """Runs the scripted policy for `count` episodes, each until it reaches its goal or `trial_steps`."""
    task.compute_scripted_action(task.home[None])  # raises before a world exists, which may be a real robot
    transitions = []
    with closing(task.world(1)) as world:
        for initial_state in task.draw_starts(count, rng):
            world.place(np.arange(1), initial_state[None])
            for _ in range(task.trial_steps):
                obs = world.observe()
                action = task.compute_scripted_action(obs)
                outcome = world.step(action)
                transitions.append((obs, action, outcome.obs, outcome.reward, outcome.failed))
                if outcome.failed[0] or (task.goal_space and task.is_goal_reached(outcome.obs, world.get_step_info())):
                    break
    return _concatenate_columns(transitions)


def _concatenate_columns(parts: list[tuple[Any, ...]]) -> dict[str, Array]:
    columns = zip(*parts, strict=True)
    return {key: np.concatenate(column) for key, column in zip(_REQUIRED_KEYS + _OPTIONAL_KEYS, columns, strict=True)}


def _read_npz(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise InputError(f"is larger than the limit of {MAX_BYTES >> 30} GiB")
        with np.load(path) as file:
            missing_keys = [key for key in _REQUIRED_KEYS if key not in file]
            if missing_keys:
                raise InputError(
                    f"has no key {missing_keys[0]!r}, only {', '.join(file) or 'none'}; "
                    f"expected {', '.join(_REQUIRED_KEYS)}, and optionally {' and '.join(_OPTIONAL_KEYS)}"
                )
            return {key: _read_member(file, key) for key in _REQUIRED_KEYS + _OPTIONAL_KEYS if key in file}
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except (zipfile.BadZipFile, zlib.error):
        raise InputError("is not an .npz file written by numpy.savez") from None


def _read_member(file: Mapping[str, Array], key: str) -> Array:
    try:
        return np.asarray(file[key])
    except ValueError:
        raise InputError(f"{key} holds Python objects, such as dicts or ragged episodes; expected numbers") from None


def _read_minari(source: str, task: Task, max_steps: int) -> dict[str, Array]:
    require_extra("minari", "minari")
    import minari

    path = expand_user_path(source)
    try:
        if path.is_dir():
            dataset = minari.MinariDataset(path / "data" if (path / "data").is_dir() else path)
        else:
            dataset = minari.load_dataset(source)  # downloads nothing
        episodes = list(dataset) if dataset.total_steps <= max_steps else []
    except Exception as error:
        raise InputError(f"is neither an .npz file nor a local Minari dataset: {format_exception(error)}") from None
    _validate_step_count(dataset.total_steps, max_steps)
    parts = []
    for episode in episodes:
        obs = np.asarray(task.flatten(episode.observations))
        if obs.dtype == object:
            raise InputError(f"observations is a {type(episode.observations).__name__}; the task observes an array")
        parts.append((obs[:-1], episode.actions, obs[1:], episode.rewards, episode.terminations))
    return _concatenate_columns(parts)


def _validate_step_count(step_count: int, max_steps: int) -> None:
    if not step_count:
        raise InputError("has no steps")
    if step_count > max_steps:
        raise InputError(f"has {step_count:,} steps, more than learner.buffer_size={max_steps}")


def _validate_arrays(arrays: Mapping[str, Array], task: Task, max_steps: int) -> dict[str, Array]:
    observations = arrays["observations"]
    if observations.ndim != 2:
        raise InputError(f"observations has shape {observations.shape}; expected (steps, {task.observation_size})")
    step_count = len(observations)
    _validate_step_count(step_count, max_steps)
    row_sizes = dict(zip(_REQUIRED_KEYS, (task.observation_size, task.action_size, task.observation_size), strict=True))
    validated = {}
    for key, array in arrays.items():
        expected_shape = (step_count, row_sizes[key]) if key in row_sizes else (step_count,)
        has_single_column = np.prod(expected_shape[1:]) == 1 and array.shape in ((step_count,), (step_count, 1))
        if array.shape != expected_shape and not has_single_column:
            raise InputError(f"{key} has shape {array.shape}; expected {expected_shape}")
        if array.dtype.kind not in "biuf":
            raise InputError(f"{key} has dtype {array.dtype}; expected numbers")
        is_finite = np.abs(array, dtype=float) < np.finfo(np.float32).max
        if not is_finite.all():
            raise InputError(f"{key} holds NaN or infinity, first at step index {np.argwhere(~is_finite)[0, 0]}")
        validated[key] = np.array(array, float, order="C").reshape(expected_shape)
    return validated
