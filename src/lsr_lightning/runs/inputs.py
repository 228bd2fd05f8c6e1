"""Digests of the files that a run depends on and does not store: a user's modules, and files in `task_args`."""

import ast
import hashlib
import os
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from lsr_lightning.config.schema import TrainConfig
from lsr_lightning.config.yaml_io import flatten_dict
from lsr_lightning.errors import InputError
from lsr_lightning.utils.imports import add_file_search_paths, import_object, is_import_path

_LIBRARY_DIRECTORIES = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])


def compute_input_digests(
    config: TrainConfig, reward_function: str | None, inference_only: bool = False
) -> dict[str, str]:
    """Returns a digest for each input, by a name such as `module my_env` or `task_args.xml_file`.

    Args:
        reward_function: The import path of the task file's reward function, if it has one.
        inference_only: Omits the modules that only training uses, for frozen skills.
    """
    add_file_search_paths(config.task, config.method)
    file_digests = _compute_argument_digests(config.task_args)
    module_digests = _compute_module_digests(_list_configured_modules(config, reward_function, inference_only))
    return file_digests | module_digests


def require_unchanged(recorded: dict[str, str], current: dict[str, str]) -> None:
    """Raises `InputError` if a digest in `recorded` is different in `current`, or is missing from it."""
    changed_names = sorted(name for name, digest in recorded.items() if current.get(name) != digest)
    if changed_names:
        raise InputError(
            f"{' and '.join(changed_names)} changed or moved since this run's checkpoint; "
            "restore the original, give a moved file's new path, or add allow_changed_inputs=true"
        )


def _compute_argument_digests(task_args: dict[str, Any]) -> dict[str, str]:
    """Returns a digest for each value in `task_args`, or list item, that is the absolute path of a file."""
    digests = {}
    for key, value in flatten_dict(task_args, "task_args.").items():
        is_list = isinstance(value, list)
        for index, item in enumerate(value if is_list else [value]):
            # Unlike `Path.is_file`, `os.path.isfile` accepts a string that is too long to be a path.
            if isinstance(item, str) and Path(item).is_absolute() and os.path.isfile(item):  # noqa: PTH113
                name = f"{key}[{index}]" if is_list else key
                digests[name] = _compute_file_digest(Path(item))
    return digests


def _compute_file_digest(path: Path) -> str:
    if path.suffix.lower() == ".xml":
        from lsr_lightning.tasks.mujoco.model import archive_model, list_checksums

        # The digest of an MJCF model covers its included files. Other XML raises `InputError`.
        with suppress(InputError):
            return hashlib.sha256(repr(list_checksums(archive_model(path))).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _compute_module_digests(modules: Iterable[str]) -> dict[str, str]:
    """Returns a digest for each user module among `modules` and their transitive imports."""
    digests = {}
    pending = list(modules)
    visited = set()
    while pending:
        module = pending.pop()
        if module in visited:
            continue
        visited.add(module)
        source_path = _find_user_source(module)
        if source_path is None:
            continue
        tree = ast.parse(source_path.read_bytes())
        # Unparsing drops comments and formatting, which change no result.
        digests[f"module {module}"] = hashlib.sha256(ast.unparse(tree).encode()).hexdigest()
        package = module if source_path.stem == "__init__" else module.rpartition(".")[0]
        pending += _list_imports(tree, package)
    return digests


def _list_configured_modules(config: TrainConfig, reward_function: str | None, inference_only: bool) -> Iterator[str]:
    """Yields the module of each component that is configured as `module:name`, and those of a Gymnasium env."""
    components = [config.feature_map, reward_function]
    # Frozen skills also depend on their algorithm, which builds the actor.
    components += [config.get_player_config(player).algorithm for player in config.players]
    if not inference_only:
        components += [config.turn_schedule, config.goals]
        for player in config.players:
            components.append(config.get_player_config(player).player)
            components += [config.rewards[name].term for name in config.get_reward_names(player)]
    if config.task.startswith("gym:"):
        yield from _list_gym_modules(config.task.removeprefix("gym:"))
    else:
        components.append(config.task)
    for component in components:
        if component and is_import_path(component):
            import_object(component, "module")  # extends the search path
            yield component.partition(":")[0]


def _list_gym_modules(env_id: str) -> Iterator[str]:
    """Yields the module in `env_id` (`module:ID`), and those of the env's and its wrappers' entry points."""
    from lsr_lightning.tasks.gymnasium.instance import find_env_spec

    spec = find_env_spec(env_id)
    yield env_id.rpartition(":")[0]
    for entry_point in (spec.entry_point, *(wrapper.entry_point for wrapper in spec.additional_wrappers)):
        yield entry_point.partition(":")[0] if isinstance(entry_point, str) else entry_point.__module__


def _find_user_source(module: str) -> Path | None:
    """Returns the source file, or None for `__main__`, the standard library, installed packages and this package."""
    if module in ("", "__main__"):
        return None
    # `find_spec` of a submodule imports its parent package, which can be slow for an installed one.
    if "." in module and _is_installed(module.partition(".")[0]):
        return None
    with suppress(ImportError, ValueError, AttributeError):
        spec = find_spec(module)
        if spec and spec.origin and spec.origin.endswith(".py") and not _is_installed(module):
            return Path(spec.origin)
    return None


def _is_installed(module: str) -> bool:
    """Returns False only for a module that is found outside the library directories."""
    try:
        spec = find_spec(module)
    except (ImportError, ValueError):
        return True
    if spec is None:
        return True
    path = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    is_builtin = not path.is_absolute()
    is_library = any(path.is_relative_to(directory) for directory in _LIBRARY_DIRECTORIES)
    return is_builtin or is_library or "site-packages" in path.parts or "dist-packages" in path.parts


def _list_imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Yields the absolute name of each import in `tree` that could be a module. `package` resolves relative ones."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)
