"""Resolves, lists and downloads the skills in the MLflow model registry."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from lsr_lightning.errors import InputError, make_unknown_name_error
from lsr_lightning.tracking import mlflow_store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel

SCHEME = "models:/"
CHECKPOINT_FILE = "agent.ckpt"


def format_model_uri(version: ModelVersion) -> str:
    return f"{SCHEME}{version.name}/{version.version}"


@contextmanager
def download_model(uri: str) -> Iterator[tuple[Path, str]]:
    """Yields the path of a temporary copy of the model's checkpoint, and the URI of the version that `uri` names."""
    from mlflow.artifacts import download_artifacts

    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        with mlflow_store.wrap_store_errors():
            client, _ = mlflow_store.connect()
            version = resolve_version(client, uri)
            location = client.get_model_version_download_uri(version.name, version.version)
            model_path = download_artifacts(location, dst_path=directory, tracking_uri=mlflow_store.get_tracking_uri())
        path = Path(model_path, "data", CHECKPOINT_FILE)
        if not path.is_file():
            raise InputError(f"{uri} is not a model of lsr-lightning")
        yield path, format_model_uri(version)


def resolve_version(client: MlflowClient, uri: str) -> ModelVersion:
    """`uri` is NAME@ALIAS, NAME/VERSION, NAME/latest or NAME (the latest), with or without `models:/`."""
    match = re.fullmatch(r"([^/@]+)(?:@([^/@]+)|/(\d+|latest))?", uri.removeprefix(SCHEME))
    if not match:
        redacted_uri = mlflow_store.redact_credentials(uri)
        raise InputError(f"{redacted_uri} should look like models:/NAME@ALIAS or models:/NAME/VERSION")
    name, alias, version_text = match.groups()
    model = _get_model(client, name)
    if alias and alias != "latest":
        if alias not in model.aliases:
            raise InputError(f"{name} has no alias {alias!r}; it has: {', '.join(model.aliases) or 'none'}")
        version_text = model.aliases[alias]

    numbers = [int(version.version) for version in _list_model_versions(client, name)]
    requested_number = max(numbers, default=1) if version_text in (None, "latest") else int(version_text)
    if requested_number not in numbers:
        raise InputError(f"{name} has no version {requested_number}; its latest is {max(numbers, default='none')}")
    return client.get_model_version(name, str(requested_number))


def list_versions() -> list[dict[str, str]]:
    """Returns the URI, aliases and tags of each version of each model."""
    rows = []
    with mlflow_store.wrap_store_errors():
        client, _ = mlflow_store.connect()
        for model in _fetch_all_pages(client.search_registered_models):
            for version in _list_model_versions(client, model.name):
                aliases = [
                    f"@{alias}" for alias, number in model.aliases.items() if int(number) == int(version.version)
                ]
                rows.append({"model": format_model_uri(version), "aliases": " ".join(aliases), **version.tags})
    return rows


def get_version_details(uri: str) -> dict[str, str]:
    with mlflow_store.wrap_store_errors():
        client, _ = mlflow_store.connect()
        version = resolve_version(client, uri)
    return {
        "model": format_model_uri(version),
        "aliases": " ".join(version.aliases),
        "run": str(version.run_id),
        **version.tags,
    }


def set_alias(uri: str, alias: str) -> str:
    """Points `alias` at the version that `uri` names, and returns a confirmation message."""
    is_well_formed = re.fullmatch(r"[\w-]{1,255}", alias, re.ASCII)
    is_reserved = re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE)
    if not is_well_formed or is_reserved:
        raise InputError(f"{alias!r} cannot be an alias: use letters, digits, - and _, but not latest or v1, v2, ...")
    with mlflow_store.wrap_store_errors():
        client, _ = mlflow_store.connect()
        version = resolve_version(client, uri)
        client.set_registered_model_alias(version.name, alias, version.version)
    return f"{SCHEME}{version.name}@{alias} is now {format_model_uri(version)}"


def _get_model(client: MlflowClient, name: str) -> RegisteredModel:
    names = [model.name for model in _fetch_all_pages(client.search_registered_models)]
    if not names:
        store_uri = mlflow_store.redact_credentials(mlflow_store.get_tracking_uri())
        raise InputError(f"no model {name!r}: the registry at {store_uri} is empty")
    if name not in names:
        raise make_unknown_name_error("model", name, names)
    return client.get_registered_model(name)


def _list_model_versions(client: MlflowClient, name: str) -> list[ModelVersion]:
    """Returns the versions of the model `name`, oldest first."""
    quoted_name = f'"{name}"' if "'" in name else f"'{name}'"
    versions = _fetch_all_pages(client.search_model_versions, filter_string=f"name = {quoted_name}")
    return sorted(versions, key=lambda version: int(version.version))


def _fetch_all_pages(search: Callable[..., Any], **arguments: str) -> list[Any]:
    page = search(**arguments)
    items = list(page)
    while page.token:
        page = search(**arguments, page_token=page.token)
        items += page
    return items
