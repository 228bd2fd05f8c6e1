from types import SimpleNamespace

import pytest

from lsr_lightning.envs.real_time import RealTimeWrapper


class FakeClock:
    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def test_real_time_wrapper_keeps_rate_and_restarts_schedule_after_missed_deadline(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr("lsr_lightning.envs.real_time.time", clock)
    step_times = []
    world = SimpleNamespace(step=lambda action, ids: step_times.append(clock.now))
    wrapper = RealTimeWrapper(world, control_hz=10, intervention_callback=None)
    for compute_seconds in [0.03, 0.08, 0.35, 0.01, 0]:
        wrapper.step(None)
        clock.sleep(compute_seconds)
    assert step_times == pytest.approx([0, 0.1, 0.2, 0.55, 0.65])
    assert wrapper.missed_deadline_count == 1
