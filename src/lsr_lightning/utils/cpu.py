"""CPU cores and threads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


def get_available_cpu_count() -> int:
    """Returns the number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def use_single_torch_thread() -> Iterator[None]:
    """Disables torch's intra-op parallelism, which makes results depend on the number of cores."""
    import torch  # the CLI imports this module before it has validated its arguments

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
