"""Validates the results of a Gymnasium env's `reset` and `step`. Imported by worker processes, so without torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lsr_lightning.errors import RunError
from lsr_lightning.tasks.gymnasium.spaces import Array, Layout, format_keys

StepResult = tuple[Array, float, bool, bool]  # obs [D], reward, terminated, truncated

_STEP_FIELDS = "(obs, reward, terminated, truncated, info)"


@dataclass
class ResultParser:
    """Flattens observations to float64 [D]. An invalid result raises a `RunError` that starts with `label`."""

    layout: Layout
    label: str

    def parse_reset(self, result: Any) -> Array:
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
            raise RunError(f"{self.label}: reset returned {_describe_value(result)}; expected the tuple (obs, info)")
        return self._parse_observation(result[0], "reset")

    def parse_step(self, result: Any) -> StepResult:
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise RunError(f"{self.label}: step returned {_describe_value(result)}; expected 5 values, {_STEP_FIELDS}")
        reward = self._parse_scalar(result[1], "reward")
        if not np.isfinite(reward):
            raise RunError(f"{self.label} returned {reward} in its reward")
        terminated = self._parse_flag(result[2], "terminated")
        truncated = self._parse_flag(result[3], "truncated")
        return self._parse_observation(result[0], "step"), reward, terminated, truncated

    def _parse_observation(self, obs: Any, method: str) -> Array:
        parts = [self._parse_box(obs, keys, shape, method) for keys, shape in self.layout]
        flat_obs = np.concatenate(parts, dtype=np.float64)
        is_finite = np.isfinite(flat_obs)
        if not is_finite.all():
            index = int(is_finite.argmin())
            raise RunError(f"{self.label} returned {flat_obs[index]} in its observation, at index {index}")
        return flat_obs

    def _parse_box(self, obs: Any, keys: list[str], shape: list[int], method: str) -> Array:
        """Returns the part of `obs` under the nested `keys`, flattened. Dimensions of size 1 need not match `shape`."""
        name = f"obs{format_keys(keys)}"
        value = obs
        try:
            for key in keys:
                value = value[key]
        except (KeyError, IndexError, TypeError):
            raise RunError(f"{self.label}: {method} returned {_describe_value(obs)}, with no {name}") from None
        array = _to_numeric_array(value)
        if array is None or array.squeeze().shape != tuple(size for size in shape if size != 1):
            raise RunError(
                f"{self.label}: {method} returned {_describe_value(value)} as {name}; "
                f"observation_space has shape {tuple(shape)}"
            )
        return array.ravel()

    def _parse_scalar(self, value: Any, name: str) -> float:
        array = _to_numeric_array(value)
        if array is None or array.size != 1:
            raise RunError(f"{self.label}: step returned {_describe_value(value)} as {name}; expected one value")
        return float(array.item())

    def _parse_flag(self, value: Any, name: str) -> bool:
        flag = self._parse_scalar(value, name)
        if flag not in (0, 1):
            raise RunError(f"{self.label}: step returned {flag} as {name}; expected a bool, in {_STEP_FIELDS}")
        return bool(flag)


def _to_numeric_array(value: Any) -> Array | None:
    """Returns None unless `value` is a number, or an array, list or tensor of numbers."""
    is_tensor = hasattr(value, "detach")
    try:
        array = np.asarray(value.tolist() if is_tensor else value)
    except ValueError:
        return None
    return array if array.dtype.kind in "biuf" else None


def _describe_value(value: Any) -> str:
    type_name = type(value).__name__
    if isinstance(value, tuple | list):
        return f"a {type_name} of {len(value)} values"
    if hasattr(value, "shape"):
        return f"an array of shape {tuple(value.shape)}"
    return f"a {type_name}"
