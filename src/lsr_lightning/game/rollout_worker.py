"""Collects experience on one rank."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.envs import TransformedEnv

from lsr_lightning.envs.collector import build_collector
from lsr_lightning.envs.real_time import RealTimeWrapper
from lsr_lightning.envs.reset_free_env import ResetFreeEnv
from lsr_lightning.game.behavior_policy import BehaviorPolicy
from lsr_lightning.game.goal_setting import GoalSetting, GoalWriter
from lsr_lightning.game.turn_buffer import TurnBuffer, get_failures
from lsr_lightning.game.turn_schedule import NO_PLAYER
from lsr_lightning.rewards.objective import Objective
from lsr_lightning.utils.random_state import GlobalGenerators
from lsr_lightning.utils.tensors import to_arrays, to_tensors


class RolloutTotals(NamedTuple):
    reward: float = 0.0  # the true reward, also under `vice`
    intervention_count: int = 0
    step_count: int = 0
    failure_count: int = 0


class RolloutWorker:
    """Owns the env, the collector and the current iteration's `rollout` [envs, time], which may be incomplete.

    Its methods must be called from the thread that created `world`.

    Args:
        global_generators: The state of Python's, NumPy's and torch's generators while a user's env runs.
    """

    def __init__(
        self,
        world: RealTimeWrapper,
        env: ResetFreeEnv,
        policy: BehaviorPolicy,
        turn_buffer: TurnBuffer,
        objective: Objective,
        global_generators: GlobalGenerators,
        goal_setting: GoalSetting | None = None,
    ) -> None:
        self.goal_setting = goal_setting
        self.world = world
        self.env = env
        self.policy = policy
        self.turn_taking = policy.turn_taking
        self.turn_buffer = turn_buffer
        self.objective = objective
        self.global_generators = global_generators
        self.rollout: TensorDictBase | None = None
        self.is_rollout_stored = False
        self.has_lost_env_state = False  # whether resuming had to reset the envs

    @property
    def rollout_length(self) -> int:
        return 0 if self.rollout is None else self.rollout.shape[1]

    def start(self, state: dict[str, Any] | None = None) -> None:
        """Resets the envs, or continues from `state`, the result of `state_dict`."""
        with self.global_generators:
            if state:
                self._load_components(state)
            self.policy.remaining_random_steps = 1  # the collector's trial call must not interrupt a turn
            env = TransformedEnv(self.env, self.turn_taking)
            if self.goal_setting is not None:
                env.insert_transform(0, GoalWriter(self.goal_setting.write_goals))
                env.append_transform(self.goal_setting)
            self.collector = build_collector(env.train(), self.policy, self.policy.rng)
        if state and state["global_generators"]:
            self.global_generators.states = to_arrays(state["global_generators"])

    def collect(self, length: int, random_step_count: int, should_stop: Callable[[], bool]) -> RolloutTotals:
        """Extends `rollout` to `length` steps of each env, or until `should_stop` returns true after a step.

        The first `random_step_count` steps of a rollout have uniformly random actions.
        """
        if length <= self.rollout_length:
            return RolloutTotals()
        self.policy.remaining_random_steps = random_step_count - self.rollout_length
        self.collector.frames_per_batch = length - self.rollout_length
        self.collector.interruptor = SimpleNamespace(collection_stopped=should_stop)
        with self.global_generators:
            steps = self.collector.rollout().rename(None).exclude("step_info")  # only that of `next` is meaningful
        if self.goal_setting is not None:
            self.goal_setting.label_rollout(steps)
        totals = RolloutTotals(
            reward=float(steps["next", "reward"].double().sum()),
            intervention_count=int(steps["next", "done"].sum()) - self.world.skipped_reset_count,
            step_count=steps.numel(),
            failure_count=int(get_failures(steps).sum()),
        )
        if self.objective.is_learned:
            steps["next", "reward"] = torch.zeros_like(steps["next", "reward"])
        self.rollout = steps if self.rollout is None else TensorDict.cat([self.rollout, steps], 1)
        return totals

    def finalize_rollout(self) -> TensorDictBase:
        """Labels the rewards, updates the task's normalizers and returns the rows of all completed turns.

        A collective call, which must not overlap with the players' updates.
        """
        assert self.rollout is not None
        next_step = self.rollout["next"]
        next_step["reward"] = self.objective.label_rewards(next_step["observation"], next_step["reward"])
        is_valid = ~next_step["broken"][..., 0] & ~self._is_recovering()  # a fallen robot's states are outliers
        self.env.task.update_normalizers(self.rollout["observation"][is_valid], next_step["reward"][is_valid])
        self.is_rollout_stored = True
        return self.turn_buffer.add(self.rollout)

    def compute_metrics(self) -> dict[str, float]:
        """Returns the `world/*` metrics of `rollout`."""
        if self.rollout is None:
            return {}
        next_step = self.rollout["next"]
        metrics = {}
        if not self.objective.is_learned:
            metrics["world/reward"] = float(next_step["reward"].mean())
        metrics["world/stuck"] = float(self.env.task.is_stuck(next_step["observation"]).float().mean())
        metrics["world/blow_ups"] = float(next_step["broken"].sum())
        if self.turn_taking.schedule.recovery_index is not None:
            metrics["world/recovering"] = float(self._is_recovering().float().mean())
        if self.world.period:
            metrics["world/late"] = self.world.missed_deadline_count / self.rollout_length
        return metrics

    def clear_rollout(self) -> None:
        self.rollout = None
        self.is_rollout_stored = False
        self.world.missed_deadline_count = 0

    def state_dict(self) -> dict[str, Any]:
        return {
            "env": self.env.state_dict(),
            "turn_taking": self.turn_taking.state_dict(),
            "goal_setting": {} if self.goal_setting is None else self.goal_setting.state_dict(),
            "turn_buffer": self.turn_buffer.state_dict(),
            "rollout": {} if self.rollout is None else self.rollout.to_dict(),
            "is_rollout_stored": self.is_rollout_stored,
            "action_rng": self.policy.rng.bit_generator.state,
            "global_generators": to_tensors(self.global_generators.states),
        }

    def close(self) -> None:
        self.world.close()

    def _is_recovering(self) -> Tensor:
        assert self.rollout is not None
        recovery_index = self.turn_taking.schedule.recovery_index
        return self.rollout["player"] == (NO_PLAYER if recovery_index is None else recovery_index)

    def _load_components(self, state: dict[str, Any]) -> None:
        self.env.load_state_dict(state["env"])
        self.turn_taking.load_state_dict(state["turn_taking"])
        if self.goal_setting is not None:
            self.goal_setting.load_state_dict(state["goal_setting"])
        self.turn_buffer.load_state_dict(state["turn_buffer"])
        self.rollout = TensorDict(state["rollout"]).auto_batch_size_(2) if state["rollout"] else None
        self.is_rollout_stored = state["is_rollout_stored"]
        self.policy.rng.bit_generator.state = state["action_rng"]
        self.world.has_started = self.turn_taking.step_count > 0
        self.has_lost_env_state = self.world.has_started and not self.env.is_initialized
        if self.has_lost_env_state:
            self.turn_taking.start_new_rounds()
