"""Declares settings, and converts text and Python values to their declared types."""

import dataclasses
import math
import os
import re
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from lsr_lightning.errors import InputError, make_unknown_name_error

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTERPOLATION_PATTERN = re.compile(r"\$\{[\w.]+\}")
_NAME_PATTERN = re.compile(r"[A-Za-z_]\w{0,63}", re.ASCII)
_MAX_DECIMAL_EXPONENT = 30  # converting 1e999999999 to an int would exhaust memory


def config_field(doc: str, default: Any = dataclasses.MISSING, **bounds: float) -> Any:
    """Returns a dataclass field that declares a setting.

    Args:
        doc: The description in docs/config.md.
        default: A value, or a factory such as `list`.
        bounds: Any of `minimum`, `exclusive_minimum` and `maximum`.
    """
    metadata = {"doc": doc, **bounds}
    if callable(default):
        return dataclasses.field(default_factory=default, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def iter_leaf_fields(schema: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field[Any]]]:
    """Yields the dotted key and the field of each setting in the dataclass `schema` and its nested dataclasses."""
    for field in dataclasses.fields(schema):
        if dataclasses.is_dataclass(field.type):
            yield from iter_leaf_fields(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


def coerce_value(value: Any, expected_type: Any, key: str = "") -> Any:
    """Converts `value` to `expected_type`, or raises an `InputError` that names the setting `key`.

    The type determines how text is parsed: `007` remains a string in a `str` field. For a dataclass the result is a
    dict, which may omit fields. An interpolation, `${other.key}`, is returned unresolved.
    """
    if isinstance(value, str) and "${" in value:
        return _validate_interpolation(value, expected_type, key)
    if dataclasses.is_dataclass(expected_type):
        return _coerce_section(value, expected_type, key)
    if expected_type is Any:
        return _infer_value(value, key)

    origin = get_origin(expected_type)
    type_arguments = get_args(expected_type)
    if origin in (Union, types.UnionType):  # always `T | None`
        return None if value in (None, "", "null", "~") else coerce_value(value, type_arguments[0], key)
    if origin is dict:
        return _coerce_dict(value, type_arguments[1], key)
    if origin is list:
        return _coerce_list(value, type_arguments[0], key)
    if origin is Literal:
        if value not in type_arguments:
            raise make_unknown_name_error(key, str(value), type_arguments)
        return value
    return _coerce_scalar(value, expected_type, key)


def _coerce_section(values: Any, schema: Any, key: str) -> dict[str, Any]:
    if values == "":  # a YAML key whose children are all commented out
        return {}
    _require_mapping(values, key)
    prefix = f"{key}." if key else ""
    fields = {field.name: field for field in dataclasses.fields(schema)}
    type_hints = get_type_hints(schema)
    section = {}
    for name, value in values.items():
        if name not in fields:
            raise _make_unknown_key_error(name, schema, prefix)
        section[name] = coerce_value(value, type_hints[name], prefix + name)
        _check_bounds(section[name], fields[name].metadata, prefix + name)
    return section


def _make_unknown_key_error(name: str, schema: Any, prefix: str) -> InputError:
    # `width=64` most likely means `learner.width`.
    for leaf_key, _ in iter_leaf_fields(schema, prefix):
        if leaf_key.endswith(f".{name}"):
            return InputError(f"unknown key {prefix + name!r}; did you mean {leaf_key!r}?")
    known_keys = [prefix + field.name for field in dataclasses.fields(schema)]
    return make_unknown_name_error("key", f"{prefix}{name}", known_keys)


def _coerce_dict(values: Any, value_type: Any, key: str) -> dict[str, Any]:
    _require_mapping(values, key)
    result = {}
    for name, value in values.items():
        if not _NAME_PATTERN.fullmatch(name):
            raise InputError(f"{key}: {name!r} is not a name; use an identifier of up to 64 letters, digits and _")
        result[name] = coerce_value(value, value_type, f"{key}.{name}")
    return result


def _coerce_list(items: Any, item_type: Any, key: str) -> list[Any]:
    if not isinstance(items, list | tuple):
        raise InputError(f"{key} takes a list, such as [a, b], not {items!r}")
    if any("${" in str(item) for item in items):
        raise InputError(f"{key}: the items of a list cannot be ${{...}}")
    return [coerce_value(item, item_type, key) for item in items]


def _coerce_scalar(value: Any, expected_type: type, key: str) -> Any:
    if value is None or value == "":
        hint = "; quote a row that begins with #" if key.endswith("layout") else ""
        raise InputError(f"{key} has no value{hint}")
    if isinstance(value, Mapping | list | tuple):
        raise InputError(f"{key} takes a single value, not a list or a section")
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if expected_type is str:
        return str(value)
    parsers = {bool: _parse_bool, int: _parse_int, float: _parse_float}
    return parsers[expected_type](str(value), key)


def _infer_value(value: Any, key: str) -> Any:
    """Converts the value of an untyped setting, such as an entry of `task_args`, to one that YAML can store."""
    if isinstance(value, Mapping):
        return _coerce_dict(value, Any, key)
    if isinstance(value, list | tuple):
        return _coerce_list(value, Any, key)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str):
        return _parse_untyped_text(value, key)
    builtin_value = value.tolist() if hasattr(value, "tolist") else value  # a NumPy array or scalar
    if not isinstance(builtin_value, bool | int | float | list | None):
        raise InputError(f"{key} is saved with the run, so it cannot be a {type(value).__name__}")
    return builtin_value


def _parse_untyped_text(text: str, key: str) -> Any:
    if text in ("null", "None", "~"):
        return None
    if text.lower() in ("true", "false"):
        return _parse_bool(text, key)
    if re.fullmatch(r"[+-]?\.?inf", text):
        return float(text.replace(".", ""))
    if re.fullmatch(r"[+-]?0\d+", text):  # leading zeros indicate an identifier, such as a serial number
        return text
    is_float = "." in text or "e-" in text.lower()
    with suppress(InputError):
        return _parse_float(text, key) if is_float else _parse_int(text, key)
    return text


def _parse_bool(text: str, key: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise InputError(f"{key} must be true or false, not {text!r}")
    return _BOOLEANS[text.lower()]


def _parse_int(text: str, key: str) -> int:
    number = _parse_decimal(text, key)
    if number != number.to_integral_value():
        raise InputError(f"{key} must be a whole number, not {text!r}")
    return int(number)


def _parse_float(text: str, key: str) -> float:
    return float(_parse_decimal(text, key))


def _parse_decimal(text: str, key: str) -> Decimal:
    try:
        number = Decimal(text)
    except InvalidOperation:
        raise InputError(f"{key} must be a number, such as 0.5, 1000 or 1e6, not {text!r}") from None
    if not number.is_finite() or number.adjusted() > _MAX_DECIMAL_EXPONENT:
        raise InputError(f"{key} must be a finite number, not {text!r}")
    return number


def _validate_interpolation(text: str, expected_type: Any, key: str) -> str:
    """Accepts `${other.key}`. Resolvers such as `oc.env` are rejected, because a config is saved and logged."""
    # An untyped value could refer to a section, and nested references to sections can expand exponentially.
    if expected_type is Any:
        raise InputError(f"{key}: an option or argument cannot be ${{...}}")
    if _INTERPOLATION_PATTERN.fullmatch(text):
        return text
    if key == "out" and "${" not in _INTERPOLATION_PATTERN.sub("", text):  # such as runs/${task}-${seed}
        return text
    raise InputError(
        f"{key}: ${{...}} may only name another setting; "
        f"for an environment variable let the shell expand it, as in {key}=$NAME"
    )


def _require_mapping(value: Any, key: str) -> None:
    if not isinstance(value, Mapping):
        raise InputError(f"{key} takes a section of settings, not {value!r}")


def _check_bounds(value: Any, bounds: Mapping[str, Any], key: str) -> None:
    if not isinstance(value, int | float):
        return
    if value < bounds.get("minimum", -math.inf):
        raise InputError(f"{key} must be at least {bounds['minimum']:,}, not {value:,}")
    if value <= bounds.get("exclusive_minimum", -math.inf):
        raise InputError(f"{key} must be above {bounds['exclusive_minimum']:,}, not {value:,}")
    if value > bounds.get("maximum", math.inf):
        raise InputError(f"{key} must be at most {bounds['maximum']:,}, not {value:,}")
