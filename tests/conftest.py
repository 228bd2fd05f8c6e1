import os
from contextlib import suppress

import helpers
import psutil
import pytest
import torch
from hypothesis import settings

import lsr_lightning

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    # Workers that each spread over all cores only slow one another down.
    cores, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) :: count] or cores)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each worker would otherwise train `point_run` again."""
    for item in items:
        if "point_run" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("point_run"))


@pytest.fixture(scope="session", autouse=True)
def store(tmp_path_factory):
    """Keeps the tests out of the user's MLflow store."""
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    os.environ.pop("MLFLOW_REGISTRY_URI", None)
    os.environ["LSR_HOME"] = str(tmp_path_factory.mktemp("a store"))


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _skip_figures(request, monkeypatch):
    """Drawing takes half of a smoke run. The session's runs, and tests marked `figures`, do draw."""

    def make_directory(directory, *_):
        directory.mkdir(exist_ok=True)
        return []

    if not request.node.get_closest_marker("figures"):
        monkeypatch.setattr("lsr_lightning.training.summary.save_figures", make_directory)


@pytest.fixture(autouse=True)
def _kill_child_processes():
    """A test that fails must not leave its processes running."""
    before = psutil.Process().children(recursive=True)
    yield
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if child not in before and "resource_tracker" not in str(child.cmdline()):
                child.kill()


@pytest.fixture(autouse=True)
def _close_games():
    yield
    while helpers.open_games:
        helpers.open_games.pop().close()


@pytest.fixture(scope="session")
def smoke_run(store, tmp_path_factory):
    """A run that tests must not modify."""
    return lsr_lightning.train(task="point", preset="smoke", out=tmp_path_factory.mktemp("smoke"), register="smoke")


@pytest.fixture(scope="session")
def point_run(store, tmp_path_factory):
    """A run that has learned `point`. Tests must not modify it."""
    return lsr_lightning.train(task="point", steps=24_000, out=tmp_path_factory.mktemp("point"), register="learnt")
