"""Merges the preset, task and method files with the user's settings.

A layer is a nested dict with some of a schema's settings. When layers are merged, later ones take precedence.
"""

import copy
import dataclasses
import math
import os
import re
from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, reduce
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, TypeVar, cast

from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from lsr_lightning.config.fields import coerce_value, iter_leaf_fields
from lsr_lightning.config.schema import TransferConfig
from lsr_lightning.config.yaml_io import load_yaml, unflatten_dict
from lsr_lightning.errors import InputError, make_unknown_name_error, prefix_errors
from lsr_lightning.utils.files import expand_user_path
from lsr_lightning.utils.imports import import_object, is_import_path, is_yaml_path

Schema = TypeVar("Schema")
Layer = dict[str, Any]
# A task or method file: its name for error messages, or None if it is built in, and its unvalidated contents.
Document = tuple[str | None, Layer]

_TASK_GROUPS = {"train": "task", "transfer": "transfer/task"}  # by command


def compose_transfer_config(overrides: Mapping[str, Any], file: str | Path | None = None) -> TransferConfig:
    """Merges the preset, the task, `file` and `overrides`. Later sources take precedence."""
    user_layers = parse_user_layers(TransferConfig, overrides, file)
    task = get_top_level_setting(TransferConfig, user_layers, "task")
    preset = get_top_level_setting(TransferConfig, user_layers, "preset")
    get_top_level_setting(TransferConfig, user_layers, "skills")  # raises if it is missing
    file_layer = user_layers[0]
    with prefix_errors(file):
        # A run's config.yaml contains the whole course, so the task file need not exist any more.
        has_stored_course = "course" in file_layer and is_yaml_path(task)
        documents = [] if has_stored_course else [load_config_document("transfer/task", task)]
        default_layers = collect_layers(TransferConfig, "transfer/preset", preset, documents)
        if is_resolved_config(TransferConfig, file_layer):
            default_layers = []
        return merge_layers_for_ranks(TransferConfig, default_layers, user_layers)


def config_from_dict(schema: type[Schema], values: Mapping[str, Any], prefix: str = "") -> Schema:
    """Builds a config from `values` and the schema's defaults. Error messages prepend `prefix` to the keys."""
    return merge_layers(schema, coerce_value(values, schema, prefix))


def config_to_dict(config: Any) -> dict[str, Any]:
    """Returns the settings that a run stores. `out` is omitted, so that the run can be moved or repeated."""
    return {key: value for key, value in dataclasses.asdict(config).items() if key != "out"}


def parse_user_layers(schema: type, overrides: Mapping[str, Any], file: str | Path | None) -> list[Layer]:
    """Returns two validated layers: that of `file`, and that of `overrides`, whose keys may be dotted."""
    with prefix_errors(file):
        file_layer = coerce_value(load_yaml(Path(file)), schema) if file else {}
    override_layer = coerce_value(unflatten_dict(overrides), schema)
    if is_resolved_config(schema, file_layer):
        # A resolved config, such as a run's config.yaml, would override every value of a new task, method or preset.
        for key in ("task", "method", "preset"):
            if key in override_layer and key in file_layer:
                requested = override_layer[key]
                if file_layer[key] not in (requested, _resolve_file_name(requested)):
                    raise InputError(f"{file} has every setting of {key}={file_layer[key]}, so {key}= cannot change it")
        # Its `schedule_steps` was derived from `steps`, so it must follow a new value.
        if "steps" in override_layer and file_layer.get("schedule_steps") == file_layer["steps"]:
            del file_layer["schedule_steps"]
    return [file_layer, override_layer]


def is_resolved_config(schema: type, layer: Layer) -> bool:
    """Returns whether `layer` has every required setting, as a run's config.yaml does.

    Such a layer takes nothing from a preset: its run had the schema's default for any setting that is newer.
    """
    for field in dataclasses.fields(schema):
        if field.default is not dataclasses.MISSING or field.default_factory is not dataclasses.MISSING:
            continue
        if field.name not in layer:
            return False
        is_section = isinstance(field.type, type) and dataclasses.is_dataclass(field.type)
        if is_section and not is_resolved_config(cast(type, field.type), layer[field.name]):
            return False
    return True


def get_top_level_setting(schema: type, layers: list[Layer], key: str) -> str:
    """Returns the value of the top-level `key` in the last layer that sets it, or else the schema's default."""
    for layer in reversed(layers):
        if key in layer:
            return str(layer[key])
    if not hasattr(schema, key):
        description = dict(iter_leaf_fields(schema))[key].metadata["doc"]
        raise InputError(f"{key}= is missing. {description}")
    return str(getattr(schema, key))


def collect_layers(schema: type, preset_group: str, preset: str, documents: list[Document]) -> list[Layer]:
    """Returns the layers of defaults: the preset's file, then each document followed by its `presets.<preset>`.

    If the preset has `extends`, all layers of that parent come first. If it has `final`, no document follows it.
    """
    preset_values = load_builtin_config(preset_group, preset)
    parent = preset_values.pop("extends", None)
    is_final = preset_values.pop("final", None)
    layers = collect_layers(schema, preset_group, parent, documents) if parent else []
    layers.append(coerce_value(preset_values, schema))
    if is_final:
        return layers
    for source, values in documents:
        with prefix_errors(source):
            preset_sections = _get_preset_sections(values, preset_group)
            common_values = {key: value for key, value in values.items() if key != "presets"}
            layers.append(coerce_value(common_values, schema))
            layers.append(coerce_value(preset_sections.get(preset, {}), schema))
    return layers


def _get_preset_sections(values: Any, preset_group: str) -> Mapping[str, Any]:
    sections = values.get("presets", {}) if isinstance(values, Mapping) else None
    if not isinstance(sections, Mapping):
        raise InputError("settings and presets must be mappings of `key: value` lines")
    known_names = _list_overridable_presets(preset_group)
    for name in sections:
        if name not in known_names:
            raise make_unknown_name_error("section of presets", name, known_names)
    return sections


@cache
def _list_overridable_presets(group: str) -> list[str]:
    return [name for name in list_config_files(group) if "final" not in load_builtin_config(group, name)]


def merge_layers(schema: type[Schema], *layers: Layer) -> Schema:
    """Merges `layers`, which `coerce_value` has validated, resolves interpolations, and instantiates `schema`."""
    layers = _drop_overridden_options(layers)
    values = reduce(_merge_dicts, layers, Layer())  # OmegaConf takes about 5 ms for each layer
    try:
        merged = OmegaConf.merge(OmegaConf.structured(schema), values)
        resolved_values = OmegaConf.to_container(merged, resolve=True, throw_on_missing=True)
        if "${" in repr(values):  # an interpolated value has not been checked against the bounds of its own key
            merged = OmegaConf.merge(merged, coerce_value(resolved_values, schema))
        return cast(Schema, OmegaConf.to_object(merged))
    except MissingMandatoryValue as error:
        raise _make_missing_value_error(str(error.full_key), layers) from None
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from None


def merge_layers_for_ranks(schema: type[Schema], default_layers: list[Layer], user_layers: list[Layer]) -> Schema:
    """Merges the layers, with the default `robots` divided among the ranks to keep the steps per env constant."""
    trainer_sections = [layer.get("trainer", {}) for layer in [*default_layers, *user_layers]]
    trainer = ChainMap(*reversed(trainer_sections))
    devices = trainer.get("devices", 1)
    num_nodes = trainer.get("num_nodes", 1)
    num_envs = ChainMap(*reversed(default_layers)).get("robots")
    if all(isinstance(count, int) for count in (num_envs, devices, num_nodes)):  # none is an interpolation
        default_layers = [*default_layers, {"robots": math.ceil(num_envs / (devices * num_nodes))}]
    return merge_layers(schema, *default_layers, *user_layers)


def _merge_dicts(base: Any, override: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    return base | {key: _merge_dicts(base.get(key), value) for key, value in override.items()}


def _drop_overridden_options(layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
    """Where a layer changes a reward's `term`, removes the earlier layers' `options`, which belong to the old term."""
    layers = copy.deepcopy(layers)
    current_terms: dict[str, str] = {}
    earlier_sections: dict[str, list[Layer]] = defaultdict(list)
    for layer in layers:
        for name, section in layer.get("rewards", {}).items():
            if "term" in section:
                if name in current_terms and section["term"] != current_terms[name]:
                    for earlier_section in earlier_sections[name]:
                        earlier_section.pop("options", None)
                current_terms[name] = section["term"]
            earlier_sections[name].append(section)
    return layers


def _make_missing_value_error(key: str, layers: Sequence[Layer]) -> InputError:
    match = re.fullmatch(r"rewards\.(\w+)\.term", key)
    if not match:
        return InputError(f"{key} has no value")
    # A reward without a `term` is usually a misspelling of an existing one.
    known_names = {name for layer in layers for name, section in layer.get("rewards", {}).items() if "term" in section}
    return InputError(f"{make_unknown_name_error('reward', match[1], known_names)} (a new reward requires {key})")


def list_config_files(group: str) -> dict[str, Traversable]:
    """Returns the files in conf/<group>/, by name without the extension."""
    paths = files("lsr_lightning.conf").joinpath(group).iterdir()
    return {path.name.removesuffix(".yaml"): path for path in sorted(paths, key=lambda path: path.name)}


def load_builtin_config(group: str, name: str) -> Layer:
    """Loads conf/<group>/<name>.yaml."""
    paths = list_config_files(group)
    if name in paths:
        return load_yaml(paths[name])
    if group in _TASK_GROUPS.values():
        for command, task_group in _TASK_GROUPS.items():
            if name in list_config_files(task_group):
                raise InputError(f"task={name} is for `lsr {command}`")
    raise make_unknown_name_error(group.rpartition("/")[2], name, paths)


def load_config_document(group: str, name: str) -> Document:
    """Loads `name`: a YAML path, a built-in name in conf/<group>/, or for a method `module:Class`."""
    if is_yaml_path(name):
        with prefix_errors(name):
            return name, load_yaml(expand_user_path(name))
    if group == "method" and is_import_path(name):
        settings = getattr(import_object(name, "method"), "settings", None)
        if not isinstance(settings, Mapping):
            raise InputError(f"method={name} requires `settings`, a dict with the keys of a file in conf/method/")
        return name, unflatten_dict(settings)
    return None, load_builtin_config(group, name)


def resolve_yaml_paths(**names: str) -> Layer:
    """Makes the YAML paths among `names` absolute, so that a run finds the adjacent modules from any directory."""
    return {key: _resolve_file_name(name) for key, name in names.items()}


def _resolve_file_name(name: str) -> str:
    return str(expand_user_path(name).absolute()) if is_yaml_path(name) else name


def resolve_paths(value: Any) -> Any:
    """Makes absolute each string in `value` that names a file, or that names a directory and contains a `/`."""
    if isinstance(value, dict):
        return {key: resolve_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve_paths(item) for item in value]
    if not isinstance(value, str) or Path(value).is_absolute():
        return value
    path = expand_user_path(value)
    # Unlike Path's methods, these do not raise on an invalid file name.
    is_path = os.path.isfile(path) or ("/" in value and os.path.isdir(path))  # noqa: PTH112, PTH113
    if not is_path:
        return value
    trailing_slash = "/" if value.endswith("/") else ""
    return f"{path.absolute()}{trailing_slash}"
