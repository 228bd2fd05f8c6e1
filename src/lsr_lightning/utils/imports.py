"""Imports and instantiates user code that a setting names as `module:name`."""

import re
import sys
from collections import deque
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from lsr_lightning.errors import InputError, format_exception, is_out_of_memory

_search_directories: deque[Path] = deque(maxlen=2)  # of the most recent task and method files


def is_import_path(name: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+:[\w.]*", name))


def is_yaml_path(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def add_search_path(directory: Path) -> None:
    """Adds `directory` to `sys.path` permanently, because deferred imports and worker processes also need it."""
    _search_directories.append(directory.absolute())
    _append_to_sys_path(directory.absolute())


def add_file_search_paths(*names: str) -> None:
    """Adds the directory of each YAML path among `names` to the module search path."""
    for name in filter(is_yaml_path, names):
        add_search_path(Path(name).parent)


def import_object(name: str, key: str, base: type | None = None) -> Any:
    """Imports `name`, the `module:name` value of the setting `key`.

    The search order is installed modules, the directories of the task and method files, then the working directory.
    With `base`, the object must be a subclass of it, so that a stored config cannot name an arbitrary callable.
    """
    if not is_import_path(name):
        raise InputError(f"{key}={name} should look like module:name")
    _append_to_sys_path(Path.cwd())
    try:
        imported = resolve_name(name)
    except ModuleNotFoundError as error:
        raise InputError(f"{key}={name}: {error}; install it, or add its directory to PYTHONPATH") from None
    except Exception as error:
        raise InputError(f"{key}={name} cannot be imported: {format_exception(error)}") from None
    _reject_shadowed_module(name, key)
    if base and not (isinstance(imported, type) and issubclass(imported, base)):
        raise InputError(f"{key}={name} is not a subclass of {base.__module__}.{base.__name__}")
    return imported


def _append_to_sys_path(directory: Path) -> None:
    if str(directory) not in sys.path:
        sys.path.append(str(directory))


def _reject_shadowed_module(name: str, key: str) -> None:
    """An installed module, or another task's, can shadow one of the same name next to the task or method file."""
    module_name = name.partition(":")[0]
    candidate_paths = [directory / f"{module_name}.py" for directory in reversed(_search_directories)]
    expected_path = next(filter(Path.is_file, candidate_paths), None)
    if expected_path is None:
        return
    actual_path = Path(getattr(sys.modules[module_name], "__file__", module_name))
    if actual_path.resolve() != expected_path.resolve():
        raise InputError(f"{key}={name} resolves to {actual_path}, not {expected_path}; give one of them another name")


def instantiate(cls: Any, label: str, *args: Any, **kwargs: Any) -> Any:
    """Returns `cls(*args, **kwargs)`. Converts an exception, unless memory ran out, to an `InputError` with `label`."""
    try:
        return cls(*args, **kwargs)
    except InputError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"{label} cannot be instantiated: {format_exception(error)}") from None


def get_short_name(task: str) -> str:
    """Returns a name for `task`, a task or method setting, that is valid for a directory and a registered model."""
    name = Path(task).stem if is_yaml_path(task) else task.rpartition(":")[2]
    return re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip(".-")[:80] or "task"
