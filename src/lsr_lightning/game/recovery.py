"""The turn schedule of `recovery=true`."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from lsr_lightning.config.schema import RECOVERY_PLAYER
from lsr_lightning.game.player import Player
from lsr_lightning.game.turn_schedule import NO_PLAYER, ScheduleContext, TurnSchedule, TurnState
from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.walker_task import require_walker


class RecoverySchedule(TurnSchedule):
    """Follows `schedule`, a schedule of the other players, until the robot falls.

    The recovery player then takes turns until one ends with the robot standing, so that it also learns to stay up.
    The successor of the player who fell acts next. After `timeout` seconds the env is reset instead.
    """

    def __init__(self, context: ScheduleContext, schedule: TurnSchedule, timeout: float) -> None:
        super().__init__(context, schedule.options)
        self.schedule = schedule
        self.task = require_walker(context.task, "recovery=true")
        self.timeout_steps = max(1, round(timeout / self.task.period))
        self.required_critics = schedule.required_critics
        self.optional_players = [*schedule.optional_players, RECOVERY_PLAYER]
        self.recovery_index: int = context.get_player_index(RECOVERY_PLAYER)

    def is_turn_done(self, state: TurnState) -> Array:
        return ~self._is_recovering(state) & (
            state.failed | self.schedule.is_turn_done(self._substitute_previous_player(state))
        )

    def get_next_player(self, state: TurnState) -> Array:
        is_fallen = np.where(self._is_recovering(state), ~self._has_recovered(state), state.failed)
        next_player = self.schedule.get_next_player(self._substitute_previous_player(state))
        return np.where(is_fallen & ~self._is_timed_out(state), self.recovery_index, next_player)

    def needs_manual_reset(self, state: TurnState) -> Array:
        is_upright = ~self._is_recovering(state) & ~state.failed
        needs_reset = self._is_timed_out(state) & ~self._has_recovered(state)
        return needs_reset | (is_upright & self.schedule.needs_manual_reset(self._substitute_previous_player(state)))

    def get_interrupting_player(self, state: TurnState, action: Tensor) -> Array:
        player = self.schedule.get_interrupting_player(self._substitute_previous_player(state), action)
        return np.where(self._is_recovering(state), NO_PLAYER, player)

    def is_terminal(self, player: str, obs: Tensor) -> Tensor:
        return super().is_terminal(player, obs) if player == RECOVERY_PLAYER else self.schedule.is_terminal(player, obs)

    def get_initial_state(self) -> Array | None:
        return self.schedule.get_initial_state()

    def sync_weights(self, players: Mapping[str, Player]) -> None:
        self.schedule.sync_weights(players)

    def _is_recovering(self, state: TurnState) -> Array:
        return state.player == self.recovery_index

    def _is_timed_out(self, state: TurnState) -> Array:
        return self._is_recovering(state) & (state.consecutive_steps >= self.timeout_steps)

    def _has_recovered(self, state: TurnState) -> Array:
        if not (self._is_recovering(state) & (state.is_timed_out | self._is_timed_out(state))).any():
            return np.zeros(len(state.player), bool)  # no result would be used
        return self.task.is_standing(state.obs).numpy() & ~state.failed

    def _substitute_previous_player(self, state: TurnState) -> TurnState:
        """Shows `schedule` the player who fell in place of the recovery player, whom it does not know."""
        return state._replace(player=np.where(self._is_recovering(state), state.previous_player, state.player))
