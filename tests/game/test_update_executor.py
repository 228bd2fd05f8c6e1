import signal
import threading
from contextlib import closing

import pytest
import torch
from torch import nn

from lsr_lightning.game.update_executor import UpdateExecutor
from lsr_lightning.utils.signals import SignalHandler


def make_executor(optimizers=()):
    return closing(UpdateExecutor(2, torch.device("cpu"), optimizers, SignalHandler()))


def decay_adam_moment():
    """Returns a first moment that starts at 1e-37, and decays by 0.9³⁰ to a subnormal 4e-39."""
    parameter = nn.Parameter(torch.zeros(1))
    optimizer = torch.optim.Adam([parameter], fused=True)
    for gradient in [1e-36, *[0.0] * 30]:
        parameter.grad = torch.tensor([gradient])
        optimizer.step()
    return {"moment": optimizer.state[parameter]["exp_avg"]}


def test_subnormal_moments_are_flushed_only_in_update_threads():
    if not torch.set_flush_denormal(False):
        pytest.skip("this CPU cannot flush subnormal numbers")
    with make_executor() as executor:
        executor.submit(decay_adam_moment)
        assert executor.join()
        assert executor.pop_metrics()["moment"].item() == 0
        assert decay_adam_moment()["moment"].item() == pytest.approx(1e-37 * 0.9**30, rel=1e-3, abs=0)


def test_join_reraises_update_error():
    with make_executor() as executor:
        executor.submit(lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            executor.join()


def test_stop_signal_cancels_update_at_next_optimizer_step():
    parameter = nn.Parameter(torch.zeros(1))
    parameter.grad = torch.ones(1)
    optimizer = torch.optim.SGD([parameter], lr=1)
    with make_executor([optimizer]) as executor:

        def update():
            optimizer.step()
            executor.signals.received = signal.SIGTERM
            optimizer.step()
            return {}

        executor.submit(dict)  # the hook is inactive until `submit` has returned once
        executor.submit(update)
        assert not executor.join()
    assert parameter.item() == -1


def test_prefetch_keeps_order_and_raises_errors_of_its_thread():
    def iter_items():
        yield from ((index, threading.current_thread()) for index in range(3))
        raise KeyError

    with make_executor() as executor:
        items = executor.prefetch(iter_items())
        indices, threads = zip(*(next(items) for _ in range(3)), strict=True)
        with pytest.raises(KeyError):
            next(items)
    assert indices == (0, 1, 2)
    assert threading.current_thread() not in threads
