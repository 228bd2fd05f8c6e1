"""The turn schedule of `reversibility=true`."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from lsr_lightning.config.fields import config_field
from lsr_lightning.config.schema import FORWARD_PLAYER, RESET_PLAYER
from lsr_lightning.errors import InputError
from lsr_lightning.game.player import Player
from lsr_lightning.game.turn_schedule import ScheduleContext, TurnSchedule, TurnState
from lsr_lightning.rewards.irreversibility import IrreversibilityPenalty, ReturnDistance
from lsr_lightning.tasks.contract import Array


class ReversibilitySchedule(TurnSchedule):
    """Round robin, but the reset player takes further turns while its `irreversibility` term finds T above a limit."""

    @dataclass
    class Options:
        max_distance: float = config_field("The largest T at which the next player acts.", 1.0, minimum=0)
        timeout: int = config_field("Steps after which the next player acts at any T.", 300, minimum=0)

    def __init__(self, context: ScheduleContext, options: Options) -> None:
        super().__init__(context, options)
        if not {RESET_PLAYER, FORWARD_PLAYER} <= context.players.keys():
            raise InputError(f"this schedule needs {RESET_PLAYER} and {FORWARD_PLAYER} in players")
        self.reset_index = context.get_player_index(RESET_PLAYER)
        self.T = ReturnDistance(context.task).requires_grad_(False)  # a copy: the original changes during a rollout

    def get_next_player(self, state: TurnState) -> Array:
        repeats_turn = (state.player == self.reset_index) & state.is_timed_out
        repeats_turn &= state.consecutive_steps < self.options.timeout
        if repeats_turn.any():
            with torch.no_grad():
                repeats_turn &= self.T(state.obs).numpy() > self.options.max_distance
        return np.where(repeats_turn, self.reset_index, super().get_next_player(state))

    def sync_weights(self, players: Mapping[str, Player]) -> None:
        terms = [term for term in players[RESET_PLAYER].rewards.terms.values() if type(term) is IrreversibilityPenalty]
        if not terms:
            raise InputError(f"turn_schedule needs the term `irreversibility` in {RESET_PLAYER}.rewards")
        self.T.load_state_dict(terms[0].T.state_dict())
