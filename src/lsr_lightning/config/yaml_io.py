"""Parses YAML and `key=value` overrides into nested dicts. Scalars remain strings, for `coerce_value` to convert."""

from collections.abc import Iterable, Mapping
from importlib.resources.abc import Traversable
from typing import Any

import yaml

from lsr_lightning.errors import InputError

MAX_BYTES = 1 << 20
MAX_VALUES = 10_000  # after aliases are expanded
MAX_DEPTH = 20


def load_yaml(path: Traversable) -> dict[str, Any]:
    """Loads a file of settings, and expands its dotted keys into sections."""
    return unflatten_dict(load_raw_yaml(path))


def load_raw_yaml(path: Traversable) -> dict[str, Any]:
    """Loads a file without expanding dotted keys. Error messages omit `path`; see `prefix_errors`."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"is larger than the limit of {MAX_BYTES:,} bytes")
    document = _parse_yaml(data)
    if not isinstance(document, dict | None):
        actual = "a list" if isinstance(document, list) else "a single value"
        raise InputError(f"holds {actual}; expected a mapping of `key: value` lines")
    return document or {}


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """Converts `["a.b=1", "c=[x,y]"]` to `{"a.b": "1", "c": ["x", "y"]}`. A repeated key keeps its last value."""
    values: dict[str, Any] = {}
    for override in overrides:
        key, separator, text = override.partition("=")
        if not (key and separator):
            raise InputError(f"expected key=value, not {override!r}")
        try:
            values[key] = _parse_yaml(text) if text.startswith(("[", "{")) else text
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
    return values


def unflatten_dict(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Converts `{"a.b": 1}` to `{"a": {"b": 1}}`, at every level. Error messages prepend `prefix` to the keys."""
    if prefix.count(".") > MAX_DEPTH:
        raise InputError(f"the key {prefix[:40]}... is nested past the limit of {MAX_DEPTH} levels")
    entries: dict[str, Any] = {}
    for key, value in values.items():
        name, separator, subkey = str(key).partition(".")
        entry = {subkey: value} if separator else value
        if name not in entries:
            entries[name] = entry
        elif _are_disjoint_mappings(entries[name], entry):
            entries[name] = {**entries[name], **entry}
        else:
            raise InputError(f"{prefix}{key} is set twice")
    return {
        name: unflatten_dict(entry, f"{prefix}{name}.") if isinstance(entry, Mapping) else entry
        for name, entry in entries.items()
    }


def flatten_dict(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Converts `{"a": {"b": 1}}` to `{"a.b": 1}`, and prepends `prefix` to each key."""
    flat_values: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat_values |= flatten_dict(value, f"{prefix}{key}.")
        else:
            flat_values[prefix + key] = value
    return flat_values


def _are_disjoint_mappings(first: Any, second: Any) -> bool:
    return isinstance(first, Mapping) and isinstance(second, Mapping) and first.keys().isdisjoint(second)


def _parse_yaml(source: bytes | str) -> Any:
    try:
        root = yaml.compose(source, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise InputError(_format_yaml_error(error)) from None
    except yaml.YAMLError:
        raise InputError("is not UTF-8 text") from None
    except RecursionError:
        raise InputError(f"is nested past the limit of {MAX_DEPTH} levels") from None
    return None if root is None else _NodeConverter().convert_node(root, depth=0)


class _NodeConverter:
    """Converts YAML nodes to dicts, lists and strings. It counts them, because aliases can expand exponentially."""

    def __init__(self) -> None:
        self.node_count = 0

    def convert_node(self, node: yaml.Node, depth: int) -> Any:
        self.node_count += 1
        if self.node_count > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(f"expands past the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, yaml.ScalarNode):
            return node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.convert_node(item, depth + 1) for item in node.value]
        return self._convert_mapping(node, depth)

    def _convert_mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = str(self.convert_node(key_node, depth + 1))
            if key in mapping:
                raise InputError(f"line {key_node.start_mark.line + 1}: {key} is set twice")
            mapping[key] = self.convert_node(value_node, depth + 1)

        bases = mapping.pop("<<", [])  # YAML's merge key: one mapping, or a list of them
        if not isinstance(bases, list):
            bases = [bases]
        for base in bases:
            if not isinstance(base, dict):
                raise InputError(f"line {node.start_mark.line + 1}: << takes a section")
            mapping = base | mapping
        return mapping


def _format_yaml_error(error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark
    assert mark is not None
    problem = "YAML takes spaces here, not tabs" if "\\t" in str(error.problem) else error.problem
    if "\xa0" in (mark.buffer or ""):
        problem = f"{problem}; the file contains a no-break space (U+00A0), which is not whitespace in YAML"
    # Only the key is quoted, because the value could be a credential.
    line = (mark.get_snippet(indent=0) or "").partition("\n")[0]
    key = line.partition(":")[0].strip()
    return f"line {mark.line + 1}, at {key!r}: {problem}"
