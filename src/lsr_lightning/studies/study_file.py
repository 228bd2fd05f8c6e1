"""Parses the sections of a study file. `location` is a section's dotted path, for error messages."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from lsr_lightning.config.fields import coerce_value
from lsr_lightning.config.yaml_io import flatten_dict, unflatten_dict
from lsr_lightning.errors import InputError, make_unknown_name_error

MAX_JOBS = 2000

Settings = dict[str, Any]  # with dotted keys


def parse_section(value: Any, location: str, allowed_keys: tuple[str, ...] = ()) -> dict[str, Any]:
    """Returns `value` as a dict, which may have any keys unless `allowed_keys` is given."""
    section = value or {}
    if not isinstance(section, dict):
        raise InputError(f"{location} takes `key: value` lines, not {value!r}")
    for key in section:
        if allowed_keys and key not in allowed_keys:
            raise make_unknown_name_error(f"key in {location}" if location else "key", key, allowed_keys)
    return section


def parse_seeds(value: Any) -> list[int]:
    seeds = coerce_value(value, list[int], "seeds")
    if not seeds or min(seeds) < 0 or len(set(seeds)) < len(seeds):
        raise InputError("seeds takes a list of one or more distinct non-negative integers, such as [0, 1, 2]")
    return seeds


def expand_grid(group_spec: dict[str, Any], location: str, overrides: Settings) -> Iterator[tuple[str, Settings]]:
    """Yields the name and the settings of each variant at each grid point. Rejects conflicts with `overrides`."""
    shared_settings = _parse_settings(group_spec.get("settings"), f"{location}.settings")
    grid = _parse_settings(group_spec.get("grid"), f"{location}.grid")
    variants = {
        name: _parse_settings(settings, f"{location}.variants.{name}")
        for name, settings in parse_section(group_spec.get("variants"), f"{location}.variants").items()
    }
    for key, section in [("grid", grid), ("variants", variants)]:
        if key in group_spec and not section:
            raise InputError(f"{location}.{key} is empty")
    _validate_axes(grid, variants, overrides, location)

    for variant_name, variant_settings in (variants or {"": {}}).items():
        for values in itertools.product(*grid.values()):
            grid_point = dict(zip(grid, values, strict=True))
            settings = shared_settings | grid_point | variant_settings
            for key in ("seed", "out"):
                if key in settings:
                    raise InputError(f"{location} cannot set {key}; use `seeds:`, or out= on the command line")
            assignments = [f"{key}={value}".replace("'", "") for key, value in grid_point.items()]
            yield join_names(variant_name, *assignments), settings


def join_names(*names: str) -> str:
    """Joins the non-empty `names` with commas."""
    return ", ".join(name for name in names if name)


def _parse_settings(value: Any, location: str) -> Settings:
    return flatten_dict(unflatten_dict(parse_section(value, location)))


def _validate_axes(grid: Settings, variants: dict[str, Settings], overrides: Settings, location: str) -> None:
    """Rejects malformed grids, and keys that more than one of `grid`, `variants` and `overrides` set."""
    for key, values in grid.items():
        if not isinstance(values, list) or not values or len({str(value) for value in values}) < len(values):
            raise InputError(f"{location}.grid.{key} takes a list of one or more distinct values, such as [a, b]")
    variant_keys = {key for settings in variants.values() for key in settings}
    for key in grid:
        if key in overrides or key in variant_keys:
            raise InputError(f"{location}.grid varies {key}, so neither a variant nor the command line can set it")
    for key in overrides:
        if key in variant_keys:
            raise InputError(f"{location}.variants set {key}, so the command line cannot")
    if math.prod(len(values) for values in grid.values()) > MAX_JOBS:
        raise InputError(f"{location}.grid exceeds the limit of {MAX_JOBS:,} jobs")
