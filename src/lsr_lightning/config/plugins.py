"""Resolves a setting that selects a component: a built-in name, or a user's `module:Class`."""

from collections.abc import Mapping
from typing import TypeVar

from lsr_lightning.errors import make_unknown_name_error
from lsr_lightning.utils.imports import import_object, is_import_path

Component = TypeVar("Component")


def resolve_class(
    name: str, key: str, builtins: Mapping[str, type[Component]], base: type[Component]
) -> type[Component]:
    """Returns `builtins[name]`, or imports a subclass of `base`. Error messages name the setting `key`."""
    if name in builtins:
        return builtins[name]
    if not is_import_path(name):
        raise make_unknown_name_error(key, name, builtins)
    return import_object(name, key, base)
