"""Any Gymnasium env as a task. It has a reward and, if it is a goal env, a goal space."""

import inspect
import sys
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium.envs.registration import load_env_creator
from torch import Tensor

from lsr_lightning.errors import InputError, RunError
from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.goal_space import GoalSpace
from lsr_lightning.tasks.gymnasium import spaces
from lsr_lightning.tasks.gymnasium.instance import EnvFactory, find_env_spec
from lsr_lightning.tasks.gymnasium.isolation import probe_shared_state
from lsr_lightning.tasks.gymnasium.pool import LocalPool, Pool, ProcessPool
from lsr_lightning.tasks.gymnasium.world import GymWorld, ObservationChanges
from lsr_lightning.tasks.normalized_task import NormalizedTask
from lsr_lightning.utils.distributed import broadcast_
from lsr_lightning.utils.random_state import GlobalGenerators

_DEFAULT_TRIAL_STEPS = 1000  # for an env with no time limit
_MAX_OFFSET_RATIO = 1e4  # of a value to its range; above it, float32 cannot resolve a thousandth of that range


class GymTask(NormalizedTask):
    """The task `gym:NAME`.

    Args:
        name: `ID` or `MODULE:ID`.
        env_kwargs: For `gymnasium.make`.
        vector_env: `async` runs each env in a process, and `sync` does so only if the envs share state.
        spec: The result of `to_spec`. With it, no env is created until `world` is called, as it may be a real robot.
        goal_conditioned: Without `spec`, whether to use the env's goal interface, which it must then have.
    """

    has_goal = False
    reports_return = True
    tolerance = 0.5
    axis_labels = ("observation[0]", "observation[1]")

    def __init__(
        self,
        name: str,
        env_kwargs: dict[str, Any],
        vector_env: str,
        spec: dict[str, Any] | None,
        goal_conditioned: bool = False,
    ) -> None:
        self.name = name
        self.env_kwargs = env_kwargs
        self.label = f"task=gym:{name}"
        self.uses_processes = vector_env == "async"
        self.is_isolation_tested = False
        # The env whose spaces are read is reused by a world of one env, so that a real robot is connected to once.
        self.probe_pool: Pool | None = None
        self.goal_pool: Pool | None = None  # a copy whose resets supply the goals
        self.pools: list[Pool] = []
        if not spec:
            self.probe_pool = self._make_pool(1)
            spec = _get_space_spec(self.probe_pool)
            if goal_conditioned and not spec["has_goals"]:
                self.close()
                raise InputError(
                    f"{self.label} is not a goal env, with compute_reward, achieved_goal and desired_goal; "
                    "set goal_conditioned=false"
                )
            spec |= {
                "trial_steps": self._get_time_limit(),
                "normalizes_goal_state": True,
                "has_goals": goal_conditioned,
            }
        self.spec = spec
        self.layout = spec["layout"]
        self.trial_steps = spec["trial_steps"]

        bounds = np.array(spec["bounds"], np.float32)
        self.action_range = bounds.reshape(2, -1)
        self.action_shape = bounds.shape[1:]
        self.action_size = self.action_range.shape[1]
        self.action_dtype = torch.float16 if spec["half_precision"] else torch.float32

        observation_size = spaces.get_flat_size(self.layout)
        self.home = np.zeros(observation_size)  # until `update_normalizers` sets it to the first observation
        self.goal = np.zeros(observation_size)
        self.observation_offset = np.zeros(observation_size)
        if spec.get("has_goals"):
            achieved, desired = (spaces.get_entry_slice(self.layout, key) for key in ("achieved_goal", "desired_goal"))
            self.goal_space = GoalSpace(achieved, desired, self._compute_goal_reward)
        self.create_normalizers(len(self.get_raw_features(torch.zeros(observation_size))))
        self.probe_observations = np.empty((0, observation_size))
        self.observation_changes = ObservationChanges(observation_size)

    @cached_property
    def factory(self) -> EnvFactory:
        return EnvFactory(find_env_spec(self.name), self.env_kwargs, self.label)

    @property
    def is_builtin(self) -> bool:
        """Whether the env is one of Gymnasium's own, without additional wrappers."""
        env_spec = self.factory.spec
        return str(env_spec.entry_point).startswith("gymnasium.envs.") and not env_spec.additional_wrappers

    def world(self, robots: int, threads: int = 1, exact: bool = True, **extra_env_kwargs: Any) -> GymWorld:
        if robots > 1:
            self.prepare_copies()
        if robots > 1 or extra_env_kwargs:
            self._close_probe_pool()
        pool = self.probe_pool or self._make_pool(robots, **extra_env_kwargs)
        self.probe_pool = None
        if not self._has_same_spaces(_get_space_spec(pool)):
            pool.close()
            raise InputError(f"{self.label} no longer has the spaces that this run was trained on")
        return GymWorld(pool, robots, self.observation_changes, self.label, self.goal_space is not None)

    def prepare_copies(self) -> None:
        """Switches to one process per env if envs share state. Raises `InputError` if they still do."""
        if self.is_isolation_tested or self.is_builtin:
            return
        self._close_probe_pool()
        needs_processes = not self.uses_processes and self._detect_shared_state()
        if needs_processes:
            self.uses_processes = True
        if self.uses_processes and self._detect_shared_state():
            raise InputError(f"copies of {self.label} share state, even across processes; set robots=1 eval=false")
        if needs_processes:
            print(f"lsr: copies of {self.label} share state in one process, so each gets its own", file=sys.stderr)
        self.is_isolation_tested = True

    def close(self) -> None:
        self._close_probe_pool()
        if self.goal_pool:
            self.goal_pool.close()

    def list_reset_only_entries(self) -> list[str]:
        """Returns the names of the observation's entries that differ between resets, and that no step has changed."""
        is_reset_only = self.observation_changes.changed_by_reset & ~self.observation_changes.changed_by_step
        if self.goal_space:
            is_reset_only[self.goal_space.desired_slice] = False  # each turn has its own
        names = spaces.list_entry_names(self.layout)
        return [names[index] for index in np.flatnonzero(is_reset_only)]

    def flatten(self, obs: Any) -> Array:
        return spaces.flatten_observation(obs, self.layout)

    def draw_starts(self, count: int, rng: np.random.Generator) -> Array:
        return np.tile(self.home, (count, 1))  # placeholders: the env samples its own initial states

    def draw_goals(self, count: int, rng: np.random.Generator) -> Array:
        """Returns the desired goals after resets of a copy of the env that takes no step."""
        assert self.goal_space
        self.goal_pool = self.goal_pool or self._make_pool(1)
        observations = [
            self.goal_pool.call("reset", {0: [seed]})[0] for seed in rng.integers(2**32, size=count).tolist()
        ]
        return np.array(observations)[:, self.goal_space.desired_slice]

    def is_goal_reached(self, obs: Array, step_info: Mapping[str, Array]) -> Array:
        return step_info["success"][:, 0]

    @property
    def episode_start(self) -> Array:
        return self.home - self.observation_offset

    def score(self, obs: Array, failed: Array) -> dict[str, Array]:
        return {}

    def separation(self, obs: Tensor, other: Tensor) -> Tensor:
        """The root mean square difference of the z-scores."""
        return (self.skill_state(obs) - self.skill_state(other)).square().mean(-1).sqrt()

    def goal_state(self, obs: Tensor) -> Tensor:
        return self.get_raw_features(obs)

    def normalize_goal_state(self, state: Tensor) -> Tensor:
        return self.observation_normalizer(state) if self.spec["normalizes_goal_state"] else state

    def get_reset_targets(self) -> Array:
        return self.home[:0]

    def position(self, obs: Tensor) -> Tensor:
        state = self.goal_space.get_achieved(obs) if self.goal_space else obs
        return state[..., [0, min(1, state.shape[-1] - 1)]]

    def calibrate(self, obs: Array) -> None:
        """Sets an offset for each entry whose variation would be lost in float32."""
        if self.observation_normalizer.count or np.any(self.observation_offset):
            return
        value_range = np.ptp(np.concatenate([obs, self.probe_observations]), axis=0)
        needs_offset = np.abs(obs[0]) > _MAX_OFFSET_RATIO * np.where(value_range > 0, value_range, 1)
        offset = broadcast_(torch.tensor(obs[0] * needs_offset)).numpy()
        if self.goal_space:
            offset[self.goal_space.desired_slice] = offset[self.goal_space.achieved_slice]
        self.observation_offset = offset

    def update_normalizers(self, obs: Tensor, reward: Tensor) -> None:
        if not self.observation_normalizer.count:
            self.home = broadcast_(obs[0].clone()).double().numpy() + self.observation_offset
        super().update_normalizers(obs, reward)

    def to_spec(self) -> dict[str, Any]:
        return self.spec

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"home": torch.tensor(self.home), "offset": torch.tensor(self.observation_offset)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.home = state["home"].numpy().copy()
        self.observation_offset = state["offset"].numpy().copy()

    def _compute_goal_reward(self, achieved: Array, desired: Array) -> Array:
        """Calls an env that exists already, because a real robot has only one."""
        assert self.goal_space
        offset = np.asarray(self.observation_offset)[self.goal_space.desired_slice]
        pool = self.goal_pool or next(pool for pool in self.pools if len(pool))
        return pool.call("compute_reward", {0: [achieved + offset, desired + offset]})[0]

    def _get_time_limit(self) -> int:
        requested_limit = self.env_kwargs.get("max_episode_steps") or 0
        if requested_limit > 0:
            return requested_limit
        return self.factory.spec.max_episode_steps or _DEFAULT_TRIAL_STEPS

    def _has_same_spaces(self, space_spec: dict[str, Any]) -> bool:
        bounds = space_spec["bounds"]
        expected_bounds = self.spec["bounds"]
        if space_spec["layout"] != self.layout or np.shape(bounds) != np.shape(expected_bounds):
            return False
        return np.allclose(bounds, expected_bounds, rtol=1e-6, atol=0)

    def _make_pool(self, num_envs: int, **extra_env_kwargs: Any) -> Pool:
        factory = EnvFactory(self.factory.spec, self.env_kwargs | extra_env_kwargs, self.label)
        pool_class = ProcessPool if self.uses_processes else LocalPool
        self.pools = [*filter(len, self.pools), pool_class(factory, num_envs)]
        return self.pools[-1]

    def _close_probe_pool(self) -> None:
        if self.probe_pool:
            self.probe_pool.close()
            self.probe_pool = None

    def _detect_shared_state(self) -> bool:
        """Returns whether two envs affect each other, with the current value of `uses_processes`."""
        try:
            pool = self._make_pool(2)
        except InputError as error:
            if not self.uses_processes:
                return True  # the env allows only one instance per process
            raise InputError(f"{error}. If there can be only one copy, set robots=1 eval=false") from None
        with closing(pool), GlobalGenerators(0):
            try:
                self.observation_changes.record_resets(np.array(pool.call("reset", {0: [0], 1: [1]})))
                is_shared, self.probe_observations = probe_shared_state(pool, self.action_range)
                return is_shared
            except RunError as error:
                raise InputError(str(error)) from None


def detect_goal_env(name: str, env_kwargs: dict[str, Any], may_create: bool) -> bool:
    """Returns whether `gym:NAME` is a goal env. Unless `may_create`, its class's `compute_reward` decides."""
    env_spec = find_env_spec(name)
    creator: Any = env_spec.entry_point
    with suppress(Exception):  # creating the env reports the error
        creator = load_env_creator(creator) if isinstance(creator, str) else creator
    has_method = hasattr(creator, "compute_reward")
    if not may_create:
        return has_method and len(inspect.signature(creator.compute_reward).parameters) > 3  # counting `self`
    if isinstance(creator, type) and not (has_method or env_spec.additional_wrappers):
        return False
    with closing(LocalPool(EnvFactory(env_spec, env_kwargs, f"task=gym:{name}"), 1)) as pool:
        return _get_space_spec(pool)["has_goals"]


def _get_space_spec(pool: Pool) -> dict[str, Any]:
    return pool.call("get_space_spec", {0: ()})[0]
