"""The rules for who acts next."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lsr_lightning.config.schema import PlayerConfig
from lsr_lightning.game.critic_snapshot import CriticSnapshot
from lsr_lightning.game.player import Player
from lsr_lightning.tasks.contract import Array, Task

NO_PLAYER = -1


@dataclass(frozen=True)
class ScheduleContext:
    """The task and the players. A schedule refers to a player by its index in `players`."""

    task: Task
    players: Mapping[str, PlayerConfig]
    gammas: Mapping[str, float]  # each player's discount
    critics: Mapping[str, CriticSnapshot] = field(default_factory=dict)  # of a schedule's `required_critics`

    def get_player_index(self, name: str) -> int:
        return list(self.players).index(name)


class TurnState(NamedTuple):
    """The current turn in each of N envs. A schedule must not modify it."""

    player: Array  # [N]: the index of the acting player
    turn_step: Array  # [N]: the steps taken in this turn; negative during `homing`
    is_timed_out: Array  # [N]: whether `turn_step` has reached the player's `turn`
    obs: Tensor  # [N, D]
    failed: Array  # [N]: whether the task reports a failure at `obs`
    previous_player: Array  # [N]: the index of the last other player who acted
    consecutive_steps: Array  # [N]: the steps since `previous_player` acted


class TurnSchedule:
    """Round robin: each player acts for its `turn` steps, in the order of `players`. Subclasses change the rules.

    A round starts with each turn of player 0, who also acts after a failure. A turn always ends when it times out.
    A schedule must be a function of its arguments alone, because checkpoints hold no state of it.

    Attributes:
        required_critics: The players whose entries in `context.critics` the schedule reads.
        optional_players: The players whose turns may be so short or rare that they are never updated.
        recovery_index: The index of the player who acts after a failure. If None, a failure resets the env.
    """

    @dataclass
    class Options:
        """The typed schema of `turn_schedule_options`."""

    def __init__(self, context: ScheduleContext, options: Any) -> None:
        self.context = context
        self.options = options
        self.required_critics: list[str] = []
        self.optional_players: list[str] = []
        self.recovery_index: int | None = None

    def is_turn_done(self, state: TurnState) -> Array:
        """Returns a mask [N] of the turns that end early, after the step that led to `state`."""
        is_done = np.zeros(len(state.player), bool)
        goal_space = self.context.task.goal_space
        if goal_space:
            for index, player in enumerate(self.context.players.values()):
                if player.goal_test_every:
                    is_done |= (state.player == index) & (state.turn_step % player.goal_test_every == 0)
            is_done &= state.turn_step > 0
            if is_done.any():
                is_done &= goal_space.compute_shortfall(*goal_space.get_goals(state.obs)).numpy() <= 0
        return is_done

    def get_next_player(self, state: TurnState) -> Array:
        """Returns the index [N] of the player who acts next, in the envs whose turn ends at `state`."""
        return (state.player + 1) % len(self.context.players)

    def needs_manual_reset(self, state: TurnState) -> Array:
        """Returns a mask [N] of the envs to reset at `state`. A reset ends the turn, and is an intervention."""
        return np.zeros(len(state.player), bool)

    def get_interrupting_player(self, state: TurnState, action: Tensor) -> Array:
        """Returns the index [N] of a player who starts a turn instead of `action` [N, A], or `NO_PLAYER`.

        It is not called for the random actions of the warm-up.
        """
        return np.full(len(state.player), NO_PLAYER)

    def is_terminal(self, player: str, obs: Tensor) -> Tensor:
        """Returns a mask [B] of the observations [B, D] at which the value of `player` is not bootstrapped."""
        return torch.zeros_like(obs[:, 0], dtype=torch.bool)

    def get_initial_state(self) -> Array | None:
        """Returns the observation [D] that resets return to, or None for the default."""
        return None

    def sync_weights(self, players: Mapping[str, Player]) -> None:
        """Copies what else the schedule reads of `players`, who learn during a rollout. Called between iterations."""
