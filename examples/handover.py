"""A turn schedule of your own, for three players. handover.yaml makes a method of it."""

from dataclasses import dataclass

import numpy as np

from lsr_lightning.game.turn_schedule import TurnSchedule


class HandoverSchedule(TurnSchedule):
    """The forward player hands over to `docking` within `radius` of the goal. If it times out, the round ends."""

    @dataclass
    class Options:
        radius: float = 1.0

    def __init__(self, context, options):
        super().__init__(context, options)
        self.optional_players = ["docking"]  # it gets no turn until the forward player arrives
        self.forward_index = context.get_player_index("forward")
        self.docking_index = context.get_player_index("docking")

    def is_turn_done(self, state):
        is_near_goal = self.context.task.distance(state.obs).numpy() < self.options.radius
        return (state.player == self.forward_index) & is_near_goal

    def get_next_player(self, state):
        after_forward_turn = np.where(self.is_turn_done(state), self.docking_index, 0)
        return np.where(state.player == self.forward_index, after_forward_turn, super().get_next_player(state))
