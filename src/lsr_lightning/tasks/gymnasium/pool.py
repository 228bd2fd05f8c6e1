"""Runs instances of a Gymnasium env, in the calling thread or in one process each.

Gymnasium's vector envs are unsuitable: they cannot step a subset of their envs, they cast observations to the space's
dtype, they create an instance in the parent process, and a signal to the process group kills their workers.
"""

import atexit
import multiprocessing
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from operator import methodcaller
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle

from lsr_lightning.errors import InputError, RunError, format_exception
from lsr_lightning.tasks.gymnasium.instance import EnvFactory, GymInstance
from lsr_lightning.utils.random_state import GlobalGenerators
from lsr_lightning.utils.signals import STOP_SIGNALS

_CLOSE_TIMEOUT = 3.0  # seconds


class LocalPool:
    """Holds `num_envs` instances in this process, and calls them in turn."""

    def __init__(self, factory: EnvFactory, num_envs: int) -> None:
        self.instances: list[GymInstance] = []
        try:
            for env_index in range(num_envs):
                with GlobalGenerators(env_index):
                    self.instances.append(GymInstance(factory))
        except BaseException:
            self.close()
            raise

    def __len__(self) -> int:
        """The number of instances, which is 0 after `close`."""
        return len(self.instances)

    def call(self, method: str, arguments: Mapping[int, Iterable[Any]]) -> list[Any]:
        """Calls a method of `GymInstance`. `arguments` maps the indices of the envs to their positional arguments."""
        return [getattr(self.instances[env_index], method)(*values) for env_index, values in arguments.items()]

    def close(self) -> None:
        while self.instances:
            self.instances.pop().close()


class _Worker(NamedTuple):
    process: BaseProcess
    connection: Connection


class ProcessPool:
    """Has the interface of `LocalPool`. Each instance has a process, and calls run in parallel."""

    def __init__(self, factory: EnvFactory, num_envs: int) -> None:
        self.label = factory.label
        self.workers: list[_Worker] = []
        self.lock = threading.Lock()  # the players' threads call `compute_reward`
        pickled_factory = cloudpickle.dumps(factory)
        try:
            with _hide_main_module():
                for env_index in range(num_envs):
                    self.workers.append(_start_worker(pickled_factory, env_index))
            # multiprocessing's exit handler would send SIGTERM, which workers ignore, and then block indefinitely.
            atexit.register(self.close)
            self._receive_results(range(num_envs))
        except BaseException:
            self.close()
            raise

    def __len__(self) -> int:
        return len(self.workers)

    def call(self, method: str, arguments: Mapping[int, Iterable[Any]]) -> list[Any]:
        with self.lock:
            for env_index, values in arguments.items():
                with suppress(ConnectionError):  # `_receive_results` reports a dead worker
                    self.workers[env_index].connection.send((method, tuple(values)))
            return self._receive_results(arguments)

    def close(self) -> None:
        atexit.unregister(self.close)
        for worker in self.workers:
            worker.connection.close()
        deadline = time.monotonic() + _CLOSE_TIMEOUT
        while self.workers:
            process = self.workers.pop().process
            process.join(max(0, deadline - time.monotonic()))
            process.kill()

    def _receive_results(self, env_indices: Iterable[int]) -> list[Any]:
        """Reads all results before it raises the first error, so that none is left in a pipe."""
        results = []
        for env_index in env_indices:
            process, connection = self.workers[env_index]
            try:
                results.append(connection.recv())
            except (EOFError, ConnectionError):
                process.join(1)
                message = f"{self.label}: the process of env {env_index} died, with exit status {process.exitcode}"
                results.append(RunError(message))
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results


Pool = LocalPool | ProcessPool


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Keeps spawned processes from running the main script again. cloudpickle serializes the classes defined there."""
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


def _start_worker(pickled_factory: bytes, env_index: int) -> _Worker:
    context = multiprocessing.get_context("spawn")
    connection, child_connection = context.Pipe()
    process = context.Process(target=_run_worker, args=(child_connection, pickled_factory, env_index), daemon=True)
    process.start()
    child_connection.close()
    return _Worker(process, connection)


def _run_worker(connection: Connection, pickled_factory: bytes, env_index: int) -> None:
    """Creates an instance, sends None or the error, and then serves calls until the parent closes `connection`."""
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)  # the parent needs this instance's state for its checkpoint
    instance = _call_catching_errors(env_index, _create_instance, pickled_factory, env_index)
    if isinstance(instance, Exception):
        with suppress(ConnectionError):
            connection.send(instance)
        return
    with suppress(EOFError, ConnectionError):
        connection.send(None)
        while True:
            method, arguments = connection.recv()
            connection.send(_call_catching_errors(env_index, methodcaller(method, *arguments), instance))
    instance.close()


def _create_instance(pickled_factory: bytes, env_index: int) -> GymInstance:
    factory = cloudpickle.loads(pickled_factory)
    with GlobalGenerators(env_index):
        return GymInstance(factory, owns_process=True)


def _call_catching_errors(env_index: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Returns the result of `function`, or its exception as one that can be pickled."""
    try:
        return function(*arguments)
    except (InputError, RunError) as error:
        return error
    except Exception as error:
        return RunError(f"the process of env {env_index} raised {format_exception(error)}")
