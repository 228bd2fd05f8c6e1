"""The TorchRL transform that tracks which player and skill act in each env."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import Transform

from lsr_lightning.config.schema import PlayerConfig
from lsr_lightning.errors import RunError, wrap_user_errors
from lsr_lightning.game.turn_schedule import NO_PLAYER, TurnSchedule, TurnState
from lsr_lightning.tasks.contract import Array
from lsr_lightning.utils.tensors import to_arrays, to_tensors

_DONE_KEYS = ("done", "terminated", "truncated")


class TurnTaking(Transform):
    """Applies a `TurnSchedule`, and adds these keys, which describe the next action, to each observation:

    - `player`: an index into `players`
    - `skill`: the index of the turn's skill
    - `turn_step`: the steps taken in this turn; negative during `homing`
    - `start`: the observation at which the turn began
    - `is_stochastic`: whether this turn has exploration noise
    - `has_fallen`, if the schedule has a recovery player: whether the last step ended in a failure, which resets no env

    A step is the last of its turn if the next `turn_step` is not larger. The end of a turn sets no done flag,
    because a collector resets the env at any of those.

    Args:
        homing: Steps of the task's home action before each turn.
        oracle_resets: Whether to reset the env after each round.
        reset_every: Resets every env after this many of its steps; 0 disables.
    """

    def __init__(
        self,
        schedule: TurnSchedule,
        num_envs: int,
        seed: int,
        homing: int = 0,
        oracle_resets: bool = False,
        reset_every: int = 0,
    ) -> None:
        super().__init__()
        self.schedule = schedule
        self.players: Sequence[PlayerConfig] = list(schedule.context.players.values())
        self.turn_lengths = np.array([player.turn for player in self.players])
        self.homing = homing
        self.oracle_resets = oracle_resets
        self.reset_every = reset_every
        self.rng = np.random.default_rng(seed)
        self.step_count = 0  # of each env
        self.skill_queues: list[list[int]] = [[] for _ in self.players]
        self.turns: dict[str, Array] = {
            "player": np.zeros(num_envs, np.int64),
            "skill": np.zeros(num_envs, np.int64),
            "turn_step": np.zeros(num_envs, np.int64),
            "start": np.zeros((num_envs, schedule.context.task.observation_size), np.float32),
            "is_stochastic": np.zeros(num_envs, bool),
        }
        if schedule.recovery_index is not None:
            self.turns["has_fallen"] = np.zeros(num_envs, bool)
        self.history = {key: np.zeros(num_envs, np.int64) for key in ("previous_player", "consecutive_steps")}
        self.start_new_rounds()

    def start_new_rounds(self) -> None:
        for env_index in range(len(self.turns["player"])):
            self._start_turn(env_index, player_index=0)

    def interrupt_turns(self, tensordict: TensorDictBase, action: Array) -> Array:
        """Starts a new turn in each env in which the schedule rejects `action`, and returns the indices of those."""
        with wrap_user_errors("turn_schedule"):
            state = self._get_turn_state(tensordict, failed=np.zeros(len(action), bool))
            next_player = np.full(len(action), self.schedule.get_interrupting_player(state, torch.from_numpy(action)))
        env_indices = np.flatnonzero(next_player != NO_PLAYER)
        for env_index in env_indices.tolist():
            self._start_turn(env_index, next_player[env_index])
        if len(env_indices):
            self.turns["turn_step"][env_indices] = 0  # the new player acts at once, without homing
            self._write_turn_state(tensordict)
        return env_indices

    def transform_observation_spec(self, observation_spec: Composite) -> Composite:
        shape = observation_spec.shape
        observation_spec["player"] = Categorical(len(self.players), shape)
        observation_spec["skill"] = Categorical(max(player.skills for player in self.players), shape)
        observation_spec["turn_step"] = Unbounded(shape, dtype=torch.int64)
        observation_spec["start"] = observation_spec["observation"].clone()
        observation_spec["is_stochastic"] = Categorical(2, shape, dtype=torch.bool)
        if "has_fallen" in self.turns:
            observation_spec["has_fallen"] = Categorical(2, shape, dtype=torch.bool)
        return observation_spec

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {
            "turns": to_tensors(self.turns),
            "history": to_tensors(self.history),
            "skill_queues": [list(queue) for queue in self.skill_queues],
            "step_count": self.step_count,
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any], **kwargs: Any) -> None:
        self.turns = to_arrays(state["turns"])
        self.history = to_arrays(state["history"])
        self.skill_queues = [list(queue) for queue in state["skill_queues"]]
        self.step_count = state["step_count"]
        self.rng.bit_generator.state = state["rng"]

    def _reset(self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase) -> TensorDictBase:
        return self._write_turn_state(tensordict_reset)

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        self.step_count += 1
        self.turns["turn_step"] += 1
        self.history["consecutive_steps"] += 1
        # These arrays share memory with the tensors.
        done, terminated, truncated = (next_tensordict.get(key).numpy()[:, 0] for key in _DONE_KEYS)
        state = self._get_turn_state(next_tensordict, terminated.copy())
        with wrap_user_errors("turn_schedule"):
            is_turn_done = state.is_timed_out | np.asarray(self.schedule.is_turn_done(state))
            next_player = np.full(len(state.player), self.schedule.get_next_player(state))
            manual_reset = np.full(len(state.player), self.schedule.needs_manual_reset(state), bool)
        if self.oracle_resets:
            manual_reset |= is_turn_done & (next_player == 0)

        if self.schedule.recovery_index is not None:
            self.turns["has_fallen"] = terminated & (state.player != self.schedule.recovery_index)
            terminated[:] = False
            done[:] = truncated
        next_player[done] = 0
        if self.reset_every and self.step_count % self.reset_every == 0:
            manual_reset[:] = True
            next_player[:] = 0
        done |= manual_reset
        truncated |= manual_reset
        for env_index in np.flatnonzero(done | is_turn_done).tolist():
            self._start_turn(env_index, next_player[env_index])
        return self._write_turn_state(next_tensordict)

    def _get_turn_state(self, tensordict: TensorDictBase, failed: Array) -> TurnState:
        player = self.turns["player"]
        turn_step = self.turns["turn_step"]
        is_timed_out = turn_step >= self.turn_lengths[player]
        return TurnState(player, turn_step, is_timed_out, tensordict.get("observation"), failed, **self.history)

    def _start_turn(self, env_index: int, player_index: int) -> None:
        if not 0 <= player_index < len(self.players):
            raise RunError(f"turn_schedule selected player {player_index}; expected 0 to {len(self.players) - 1}")
        if player_index != self.turns["player"][env_index]:
            self.history["previous_player"][env_index] = self.turns["player"][env_index]
            self.history["consecutive_steps"][env_index] = 0
        self.turns["player"][env_index] = player_index
        self.turns["turn_step"][env_index] = -self.homing
        self.turns["skill"][env_index] = self._sample_skill(player_index)
        self.turns["is_stochastic"][env_index] = self.rng.random() >= self.players[player_index].noiseless

    def _sample_skill(self, player_index: int) -> int:
        player = self.players[player_index]
        if player.deal == "random":
            return int(self.rng.integers(player.skills))
        queue = self.skill_queues[player_index]
        if not queue:
            queue += self.rng.permutation(player.skills).tolist()
        return queue.pop()

    def _write_turn_state(self, tensordict: TensorDictBase) -> TensorDictBase:
        is_turn_start = self.turns["turn_step"] == 0
        self.turns["start"][is_turn_start] = tensordict.get("observation").numpy()[is_turn_start]
        for key, value in self.turns.items():
            tensordict.set(key, torch.from_numpy(value.copy()))
        return tensordict
