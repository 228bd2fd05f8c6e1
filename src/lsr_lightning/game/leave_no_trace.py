"""The turn schedule of Leave No Trace (Eysenbach et al., 2018)."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from lsr_lightning.config.fields import config_field
from lsr_lightning.config.schema import FORWARD_PLAYER, RESET_PLAYER
from lsr_lightning.errors import InputError
from lsr_lightning.game.turn_schedule import NO_PLAYER, ScheduleContext, TurnSchedule, TurnState
from lsr_lightning.tasks.contract import Array

_RESET_INDEX = 0
_FORWARD_INDEX = 1


class LeaveNoTraceSchedule(TurnSchedule):
    """The reset turn ends at the task's initial state, and in a manual reset if it times out.

    The forward turn is aborted before any action with Q_reset(s, a) < -(1 - safety) · horizon.
    """

    @dataclass
    class Options:
        safety: float = config_field("0 never aborts, and 1 aborts at any negative Q.", 0.3, minimum=0, maximum=1)

    def __init__(self, context: ScheduleContext, options: Options) -> None:
        super().__init__(context, options)
        if list(context.players) != [RESET_PLAYER, FORWARD_PLAYER]:
            raise InputError("safety, and the leave_no_trace schedule, need players=[reset,forward]")
        self.required_critics = [RESET_PLAYER]
        self.optional_players = [RESET_PLAYER]  # it has no data while the robot stays at the initial state
        # With rewards in [-1, 0], no return is below -min(turn, 1 / (1 - γ)).
        horizon = 1 / max(1 / context.players[RESET_PLAYER].turn, 1 - context.gammas[RESET_PLAYER])
        self.min_safe_q = -(1 - options.safety) * horizon

    def is_turn_done(self, state: TurnState) -> Array:
        is_resetting = (state.player == _RESET_INDEX) & (state.turn_step > 0)
        return is_resetting & self._is_at_initial_state(state.obs).numpy()

    def needs_manual_reset(self, state: TurnState) -> Array:
        return (state.player == _RESET_INDEX) & state.is_timed_out & ~self.is_turn_done(state)

    def get_interrupting_player(self, state: TurnState, action: Tensor) -> Array:
        q = self.context.critics[RESET_PLAYER].compute_q(state.obs, action).numpy()
        is_unsafe = (state.player == _FORWARD_INDEX) & (state.turn_step >= 0) & (q < self.min_safe_q)
        return np.where(is_unsafe, _RESET_INDEX, NO_PLAYER)

    def is_terminal(self, player: str, obs: Tensor) -> Tensor:
        return self._is_at_initial_state(obs) if player == RESET_PLAYER else super().is_terminal(player, obs)

    def get_initial_state(self) -> Array:
        return self.context.task.episode_start

    def _is_at_initial_state(self, obs: Tensor) -> Tensor:
        return self.context.task.compute_start_distance(obs) < 1
