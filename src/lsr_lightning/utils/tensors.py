"""Converts nested state between NumPy and the tensors that a checkpoint may hold."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch


def map_leaves(function: Callable[[Any], Any], state: Any) -> Any:
    """Applies `function` to each value in the nested dicts, lists and tuples of `state`."""
    if isinstance(state, dict):
        return {key: map_leaves(function, value) for key, value in state.items()}
    if isinstance(state, list | tuple):
        values = [map_leaves(function, value) for value in state]
        return values if isinstance(state, list) else tuple(values)
    return function(state)


def to_tensors(state: Any) -> Any:
    """Copies each NumPy array or scalar in `state` to a tensor. Raises `TypeError` for a leaf that is not loadable."""
    return map_leaves(_leaf_to_tensor, state)


def to_arrays(state: Any) -> Any:
    """Inverts `to_tensors`."""
    return map_leaves(_leaf_to_array, state)


def _leaf_to_tensor(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return torch.from_numpy(np.array(value))
    if not isinstance(value, bool | int | float | str | None):
        raise TypeError(f"a state may hold NumPy arrays, numbers and strings, not a {type(value).__name__}")
    return value


def _leaf_to_array(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.numpy().copy()[()]  # `[()]` converts a 0-d array to a scalar
    return value
