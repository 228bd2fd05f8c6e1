"""The sections of a task file that give ranges of joints, sites and bodies: `goal`, `start` and `workspace`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import mujoco
import numpy as np

from lsr_lightning.config.fields import coerce_value
from lsr_lightning.errors import InputError, make_unknown_name_error
from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.model import BALL, FREE

Ranges = dict[str, list[list[float]]]  # by name, the lower and the upper bounds of its leading coordinates

_JOINT_LIMIT_TOLERANCE = 1e-3


def parse_ranges(section: Any, key: str) -> Ranges:
    """Parses the section `key`. Each entry is a value, a list of values, or `{low: ..., high: ...}` of those."""
    if not isinstance(section, dict):
        raise InputError(f"{key} must map names to values, such as {{elbow: 1.2}} or {{elbow: {{low: 0, high: 1.2}}}}")
    ranges = {}
    for name, entry in section.items():
        label = f"{key}.{name}"
        if isinstance(entry, dict) and entry.keys() != {"low", "high"}:
            raise InputError(f"{label} has the keys {', '.join(map(str, entry)) or 'none'}; expected low and high")
        bounds = [entry["low"], entry["high"]] if isinstance(entry, dict) else [entry, entry]
        low, high = (
            coerce_value(bound if isinstance(bound, list) else [bound], list[float], label) for bound in bounds
        )
        if len(low) != len(high) or np.any(np.greater(low, high)):
            raise InputError(f"{label}: low={low} must have as many values as high={high}, and none may be larger")
        ranges[str(name)] = [low, high]
    return ranges


class Coordinates(NamedTuple):
    """The entries `indices` of the flattened `field` of `MjData`."""

    field: str
    indices: list[int]


class Region:
    """A box from `low` [K] to `high` [K], in the coordinates that the `ranges` of the section `key` name."""

    def __init__(self, model: mujoco.MjModel, ranges: Ranges, key: str) -> None:
        self.coordinates = {name: _find_coordinates(model, name, bounds, key) for name, bounds in ranges.items()}
        self.low, self.high = np.concatenate([np.empty((2, 0)), *ranges.values()], axis=1)

    @property
    def fields(self) -> set[str]:
        return {coordinates.field for coordinates in self.coordinates.values()}

    @property
    def qpos_indices(self) -> list[int]:
        return [index for field, indices in self.coordinates.values() if field == "qpos" for index in indices]

    def read(self, get_field: Callable[[str], Array]) -> Array:
        """Returns the coordinates [N, K]. `get_field` returns a field of `MjData` for N simulations."""
        row_count = len(get_field("qpos"))
        columns = [get_field(field).reshape(row_count, -1)[:, indices] for field, indices in self.coordinates.values()]
        return np.concatenate([np.empty((row_count, 0)), *columns], axis=1)

    def contains(self, values: Array) -> Array:
        """Maps coordinates [N, K] to a mask [N]."""
        return ((self.low <= values) & (values <= self.high)).all(1)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return rng.uniform(self.low, self.high, (count, len(self.low)))


def list_names(model: mujoco.MjModel, kind: str, count: int) -> Mapping[str, int]:
    """Returns the index of each named element of `kind`, such as `joint`, of which the model has `count`."""
    get_element = getattr(model, kind)
    return {get_element(index).name: index for index in range(count) if get_element(index).name}


def _find_coordinates(model: mujoco.MjModel, name: str, bounds: list[list[float]], key: str) -> Coordinates:
    """`name` is that of a joint, else of a site, else of a body. A body on a free joint stands for that joint."""
    joints = list_names(model, "joint", model.njnt)
    sites = list_names(model, "site", model.nsite)
    bodies = list_names(model, "body", model.nbody)
    if name in joints:
        return _find_joint_coordinates(model, joints[name], bounds, f"{key}.{name}")
    if name in sites:
        field, index, body_index = "site_xpos", sites[name], model.site_bodyid[sites[name]]
    elif name in bodies:
        field, index, body_index = "xpos", bodies[name], bodies[name]
        if model.body_jntnum[index] and model.jnt_type[model.body_jntadr[index]] == FREE:
            return _find_joint_coordinates(model, model.body_jntadr[index], bounds, f"{key}.{name}")
    else:
        raise make_unknown_name_error(f"joint, site or body in {key}", name, {*joints, *sites, *bodies})
    if len(bounds[0]) not in (2, 3):
        raise InputError(f"{key}.{name}: a site or a body takes [x, y] or [x, y, z]")
    if not model.body_treeid[body_index] >= 0:
        raise InputError(f"{key}.{name}: no joint moves it")
    return Coordinates(field, [3 * index + axis for axis in range(len(bounds[0]))])


def _find_joint_coordinates(
    model: mujoco.MjModel, joint_index: int, bounds: list[list[float]], label: str
) -> Coordinates:
    valid_lengths = {FREE: (2, 3), BALL: ()}.get(int(model.jnt_type[joint_index]), (1,))
    if len(bounds[0]) not in valid_lengths:
        raise InputError(f"{label}: a hinge or slide takes one value, a free joint [x, y] or [x, y, z]")
    low, high = model.jnt_range[joint_index]
    for value, *_ in bounds:
        if (
            model.jnt_limited[joint_index]
            and not low - _JOINT_LIMIT_TOLERANCE <= value <= high + _JOINT_LIMIT_TOLERANCE
        ):
            raise InputError(f"{label}={value:g} is outside its range, {low:g} to {high:g} (radians or meters)")
    return Coordinates("qpos", [int(model.jnt_qposadr[joint_index]) + axis for axis in range(len(bounds[0]))])
