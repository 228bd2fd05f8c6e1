"""Holds collected steps until their turn is complete, so that a turn is contiguous in replay."""

from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from lsr_lightning.errors import RunError


class TurnBuffer:
    """With an `opponent_index`, steps are held until their round ends, and get that player's discounted return.

    Each turn of the player `recovery_index` is a round of its own, since a recovery can be long.
    """

    def __init__(
        self, capacity: int, opponent_index: int | None = None, discount: float = 1.0, recovery_index: int | None = None
    ) -> None:
        self.recovery_index = recovery_index
        self.capacity = capacity
        self.opponent_index = opponent_index
        self.discount = discount
        self.pending: TensorDictBase | None = None

    def add(self, rollout: TensorDictBase) -> TensorDictBase:
        """Takes a collector's `rollout` [envs, time], and returns the rows of the turns that it completes."""
        rows = _flatten_rollout(rollout)
        if self.recovery_index is not None:
            rows["ends_round"] |= rows["ends_turn"] & (rows["failed"] | (rows["player"] == self.recovery_index))
        if self.pending is not None:
            rows = TensorDict.cat([self.pending, rows])
            rows = rows[rows["env_index"].argsort(stable=True)]
        _mark_interrupted_turns(rows)

        end_indices = _find_next_index(rows["ends_turn" if self.opponent_index is None else "ends_round"])
        is_complete = (end_indices >= 0) & (rows["env_index"][end_indices] == rows["env_index"])
        self.pending = rows[~is_complete]
        rows = rows[is_complete]
        if len(self.pending) > self.capacity:
            raise RunError(
                f"{len(self.pending):,} steps await the end of their round; turn_schedule must select player 0"
            )

        # A diverged step is dropped, so its turn ends one step earlier.
        turn_end_indices = _find_next_index(rows["ends_turn"])
        rows["remaining_steps"] = turn_end_indices - torch.arange(len(rows)) - rows["broken"][turn_end_indices].long()
        rows["forward_return"] = self._compute_opponent_returns(rows)
        return rows[~rows["broken"]].exclude("env_index", "broken", "ends_turn", "ends_round")

    def state_dict(self) -> dict[str, Any]:
        return {} if self.pending is None else dict(self.pending)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.pending = TensorDict(state, [len(state["env_index"])]) if state else None

    def _compute_opponent_returns(self, rows: TensorDictBase) -> Tensor:
        """Algorithm 1, line 16. Returns the opponent's return in the round, on the last step of earlier players."""
        if self.opponent_index is None:
            return torch.zeros(len(rows))
        round_index = rows["ends_round"].cumsum(0) - rows["ends_round"].long()
        is_opponent = rows["player"] == self.opponent_index
        discounted_reward = self.discount ** rows["turn_step"][is_opponent] * rows["reward"][is_opponent]
        round_returns = torch.zeros(len(rows)).index_add_(0, round_index[is_opponent], discounted_reward)
        return torch.where(rows["ends_turn"] & (rows["player"] < self.opponent_index), round_returns[round_index], 0)


def get_failures(rollout: TensorDictBase) -> Tensor:
    """Returns which steps of `rollout` [envs, time] ended in a failure, whether or not that reset the env."""
    next_step = rollout["next"]
    return next_step["has_fallen"] if "has_fallen" in next_step else next_step["terminated"][..., 0]


def _flatten_rollout(rollout: TensorDictBase) -> TensorDictBase:
    """Returns one row for each step, ordered by env and then by time, without the steps of `homing`."""
    next_step = rollout["next"]
    ends_turn = next_step["turn_step"] <= rollout["turn_step"]
    rows = rollout.select("start", "action", "player", "skill", "turn_step")
    rows.update(
        {
            "env_index": torch.arange(len(rollout))[:, None].expand(rollout.shape),
            "obs": rollout["observation"],
            "next_obs": next_step["observation"],
            "reward": next_step["reward"][..., 0],
            "failed": get_failures(rollout),
            "broken": next_step["broken"][..., 0],
            "ends_turn": ends_turn,
            "ends_round": ends_turn & (next_step["player"] == 0),
        }
    )
    if "step_info" in next_step:
        rows["step_info"] = next_step["step_info"]
    return rows[rows["turn_step"] >= 0]


def _mark_interrupted_turns(rows: TensorDictBase) -> None:
    """An interrupted turn, or a round that ended during `homing`, is visible only in the start of the next turn."""
    next_is_turn_start = (rows["turn_step"][1:] == 0) & (rows["env_index"][1:] == rows["env_index"][:-1])
    rows["ends_turn"][:-1] |= next_is_turn_start
    rows["ends_round"][:-1] |= next_is_turn_start & (rows["player"][1:] == 0)


def _find_next_index(mask: Tensor) -> Tensor:
    """Returns for each row the index of the first true row of `mask` at or after it, or -1."""
    true_indices = torch.cat([mask.nonzero()[:, 0], torch.tensor([-1])])
    return true_indices[mask.cumsum(0) - mask.long()]
