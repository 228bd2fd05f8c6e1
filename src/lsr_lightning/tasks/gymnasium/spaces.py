"""Maps Gymnasium's spaces to the flat vectors that players use."""

import math
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray

from lsr_lightning.errors import InputError

MAX_OBSERVATION_SIZE = 4096
_MAX_ACTION_BOUND = 1e30  # some envs use the largest float in place of infinity

Array = NDArray[Any]  # `contract.Array`, which worker processes cannot import without torch
Layout = list[tuple[list[str], list[int]]]  # for each Box in an observation space, its nested keys and its shape


def get_layout(space: Space[Any], keys: tuple[str, ...] = ()) -> Layout:
    """Returns the layout of an observation space, or raises `InputError` if the space is not supported."""
    name = f"the observation{format_keys(keys)}"
    if isinstance(space, Dict):
        layout = [entry for key, subspace in space.items() for entry in get_layout(subspace, (*keys, key))]
    elif not isinstance(space, Box):
        raise InputError(f"{name} is {type(space).__name__}, not a Box or a Dict of them; try FlattenObservation")
    elif len(space.shape) > 2 or (len(space.shape) == 2 and space.dtype == np.uint8):
        raise InputError(f"{name} is an image, of shape {space.shape}; observe the state instead, or encode the image")
    else:
        layout = [(list(keys), [int(length) for length in space.shape])]
    size = get_flat_size(layout)
    if not 0 < size <= MAX_OBSERVATION_SIZE:
        raise InputError(f"{name} has {size:,} values; expected 1 to {MAX_OBSERVATION_SIZE:,}")
    return layout


def get_flat_size(layout: Layout) -> int:
    return sum(math.prod(shape) for _, shape in layout)


def get_entry_slice(layout: Layout, key: str) -> slice:
    """Returns the range in a flat observation of the Box under the top-level `key`."""
    index = [keys for keys, _ in layout].index([key])
    return slice(get_flat_size(layout[:index]), get_flat_size(layout[: index + 1]))


def format_keys(keys: Iterable[str]) -> str:
    """Returns nested keys as subscripts, such as `['robot']['position']`."""
    return "".join(f"[{key!r}]" for key in keys)


def list_entry_names(layout: Layout) -> list[str]:
    """Returns a name for each entry of a flat observation, such as `obs['desired_goal'][0]`."""
    return [f"obs{format_keys(keys)}[{index}]" for keys, shape in layout for index in range(math.prod(shape))]


def flatten_observation(obs: Any, layout: Layout) -> Array:
    """Converts an observation or a batch, in the env's format or already flat, to [..., D]."""
    is_dict_space = bool(layout[0][0])
    if is_dict_space and not isinstance(obs, Mapping):
        return np.asarray(obs)
    parts = []
    for keys, shape in layout:
        try:
            part = np.asarray(reduce(getitem, keys, obs))
        except KeyError as error:
            raise InputError(f"the observation has no key {error}") from None
        batch_shape = part.shape[: part.ndim - len(shape)]
        if part.shape == (*batch_shape, *shape):
            part = part.reshape(*batch_shape, -1)
        parts.append(part)
    return np.concatenate(parts, -1)


def get_action_bounds(space: Space[Any]) -> Array:
    """Returns the lower and the upper bound as float32 [2, *space.shape], rounded toward the inside of `space`."""
    if not isinstance(space, Box) or space.dtype is None or space.dtype.kind != "f":
        raise InputError(f"the actions are {space}; SAC needs continuous ones, a Box of floats")
    bounds = np.stack([space.low, space.high]).astype(np.float32)
    if not (np.abs(bounds) < _MAX_ACTION_BOUND).all():
        raise InputError(f"the actions are unbounded, {space}; give action_space a finite low and high")
    is_outside = np.stack([bounds[0] < space.low, bounds[1] > space.high])
    return np.where(is_outside, np.nextafter(bounds, bounds[::-1]), bounds)
