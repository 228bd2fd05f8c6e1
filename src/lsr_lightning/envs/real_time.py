"""For a real robot: a fixed control rate, and a callback before each manual reset."""

import sys
import time
from collections.abc import Callable
from typing import Any

from lsr_lightning.errors import wrap_user_errors
from lsr_lightning.tasks.contract import Array, Outcome, World
from lsr_lightning.utils.imports import import_object
from lsr_lightning.utils.signals import SignalHandler

InterventionCallback = Callable[[list[int]], Any]


def prompt_operator(env_indices: list[int]) -> None:
    """The callback of `on_intervention=ask`."""
    print(f"\nlsr: reset robot {', '.join(map(str, env_indices))} to its start, then press Enter", file=sys.stderr)
    input()


def load_intervention_callback(name: str | None) -> InterventionCallback | None:
    """Resolves the setting `on_intervention`."""
    if name is None:
        return None
    return prompt_operator if name == "ask" else import_object(name, "on_intervention")


class RealTimeWrapper(World):
    """Steps `world` at `control_hz`, and calls `intervention_callback` before each reset except the initial one.

    A step that is over half a period late counts in `missed_deadline_count`, and the schedule restarts from then.
    """

    def __init__(
        self,
        world: World,
        control_hz: float | None,
        intervention_callback: InterventionCallback | None,
        signals: SignalHandler | None = None,
    ) -> None:
        self.world = world
        self.period = 1 / control_hz if control_hz else 0.0
        self.intervention_callback = intervention_callback
        self.signals = signals or SignalHandler()
        self.has_started = False
        self.next_deadline: float | None = None
        self.missed_deadline_count = 0
        self.skipped_reset_count = 0  # resets that a stop signal has left to the resumed run

    def place(self, ids: Array, obs: Array) -> None:
        if self.intervention_callback and self.has_started and not self.signals.received:
            with wrap_user_errors("on_intervention"), self.signals.interruptible():
                self.intervention_callback(ids.tolist())
        # A reset may move a real robot, which must not happen after a stop signal.
        if self.signals.received and (self.intervention_callback or self.period):
            self.skipped_reset_count += len(ids)
            return
        self.has_started = True
        self.next_deadline = None
        self.world.place(ids, obs)

    def step(self, action: Array, ids: Array | None = None) -> Outcome:
        if self.period:
            self._wait_for_deadline()
        return self.world.step(action, ids)

    def observe(self) -> Array:
        return self.world.observe()

    def get_step_info(self) -> dict[str, Array]:
        return self.world.get_step_info()

    def seed(self, seed: int) -> None:
        self.world.seed(seed)

    def state_dict(self) -> dict[str, Any]:
        return {} if self.skipped_reset_count else self.world.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.world.load_state_dict(state)

    def close(self) -> None:
        self.world.close()

    def _wait_for_deadline(self) -> None:
        now = time.monotonic()
        deadline = now if self.next_deadline is None else self.next_deadline
        if now > deadline + self.period / 2:
            self.missed_deadline_count += 1
            deadline = now
        time.sleep(max(0, deadline - now))
        self.next_deadline = deadline + self.period
