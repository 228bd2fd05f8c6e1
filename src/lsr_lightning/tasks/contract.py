"""The interface that a task implements: `Task` defines the problem, and `World` simulates a batch of envs.

In shapes, N is the number of envs or of rows, D is `Task.observation_size`, and A is `Task.action_size`.
`examples/boat.py` is a minimal implementation.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lsr_lightning.config.schema import Frame
from lsr_lightning.errors import InputError, RunError
from lsr_lightning.tasks.goal_space import GoalSpace

Array = NDArray[Any]


class Outcome(NamedTuple):
    """The result of one step of all envs. Training resets each env for which a flag is true, and counts that."""

    obs: Array  # [N, D], after the step
    reward: Array  # [N]
    failed: Array  # [N] bool: a terminal state, such as a flip; Gymnasium's `terminated`
    broken: Array  # [N] bool: the simulation diverged, so the transition is discarded
    truncated: Array | bool = False  # [N] bool: the env requires a reset, but its state is not terminal


class World(ABC):
    """A batch of N envs. It must not reset an env by itself: only `place` does that."""

    @abstractmethod
    def place(self, ids: Array, obs: Array) -> None:
        """Resets the envs `ids` [K], which are ascending indices, to the states with the observations `obs` [K, D]."""

    @abstractmethod
    def observe(self) -> Array:
        """Returns the current observations [N, D], in an array that later steps do not modify.

        It is also called before the first `place`, to find N.
        """

    @abstractmethod
    def step(self, action: Array, ids: Array | None = None) -> Outcome:
        """Applies `action` [N, A], which is in the task's `action_range`, for one control step.

        If the env indices `ids` [K] are given, only those envs advance. `action` and the outcome still have N rows.
        """

    def get_step_info(self) -> dict[str, Array]:
        """Returns measurements of the last step, [N, size] for each key of the task's `step_info_sizes`."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """Returns all simulator and RNG state, as tensors and built-in types, so that a run resumes bit for bit.

        If the result is empty, resuming resets each env and counts that as an intervention.
        """
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores the result of `state_dict`. Required unless that is empty."""
        raise NotImplementedError

    def seed(self, seed: int) -> None:  # noqa: B027
        """Seeds the simulator's own random generators, if it has any. Called before the first `place`."""

    def close(self) -> None:  # noqa: B027
        """Releases the simulator's resources."""


class Task(ABC):
    """A goal, an evaluation protocol, and the functions of observations that players and reward terms use.

    A subclass must define the five attributes that have no default, and `world`, `draw_starts` and `separation`.
    Methods on tensors must accept any leading dimensions, and broadcast their arguments against each other.
    """

    home: Array  # [D]: the observation at which training starts, and to which an intervention resets an env
    goal: Array  # [D]: an observation at the goal
    tolerance: float  # the `separation` within which two states count as equal
    action_size: int
    trial_steps: int  # the length of an evaluation episode

    kinds: Sequence[str] = ("mechanism",)  # the files in conf/kind/ that hold the default settings of a user's task
    action_range: Array = np.array([-1, 1], np.float32)  # [2] or [2, A]: the lower and the upper bound
    action_shape: tuple[int, ...] | None = None  # of a loaded agent's action, if it is not [A]
    action_dtype = torch.float32  # of a loaded agent's action
    observation_offset: Array | float = 0.0  # subtracted from raw observations before they are rounded to float32
    has_goal = True  # if false, only the reward measures performance
    goal_space: GoalSpace | None = None  # of a goal-conditioned task, whose observation holds the goal
    skill_eval_steps = 150  # the length of a skill's evaluation episode
    step_info_sizes: Mapping[str, int] = {}  # of `World.get_step_info`, which replay stores for the reward terms
    reports_return = False  # whether the evaluation metrics include `return`
    axis_labels: Sequence[str] = ("x (m)", "y (m)")  # of `position`, in plots

    # Required methods

    @abstractmethod
    def world(self, robots: int, threads: int = 1, exact: bool = True) -> World:
        """Returns a new simulator.

        Args:
            robots: The number of envs, N.
            threads: The number of CPU threads that it may use.
            exact: If false, it may trade accuracy for speed. Evaluation always passes true.
        """

    @abstractmethod
    def draw_starts(self, count: int, rng: np.random.Generator) -> Array:
        """Samples observations [count, D] from the initial state distribution of the episodic task.

        Reset-free training never starts from them.
        """

    @abstractmethod
    def separation(self, obs: Tensor, other: Tensor) -> Tensor:
        """Returns the task-relevant distance [...] between the observations `obs` and `other`, each [..., D].

        The default reward weights assume that initial states are at a distance of 1 to 5 from `goal`.
        """

    def make_training_world(self, robots: int, threads: int, exact: bool) -> World:
        """Returns the simulator that players train in. Unlike `world`, it may add disturbances."""
        return self.world(robots, threads, exact)

    # Evaluation

    def get_eval_initial_states(self) -> Array:
        """Returns the fixed initial observations [N, D] of the evaluation episodes."""
        return self.draw_starts(32, np.random.default_rng(0))

    def score(self, obs: Array, failed: Array) -> dict[str, Array]:
        """Returns each metric [N] of episodes with the final observations `obs` [N, D] and the flags `failed` [N]."""
        distance = self.distance(torch.from_numpy(obs)).numpy()
        return {"success": (distance <= self.tolerance) & ~failed, "final_distance": distance}

    def is_goal_reached(self, obs: Array, step_info: Mapping[str, Array]) -> Array:
        """The success test [N] of a goal-conditioned task, for a step that led to `obs` [N, D]."""
        assert self.goal_space
        rows = torch.from_numpy(obs)
        shortfall = self.goal_space.compute_shortfall(*self.goal_space.get_goals(rows))
        return shortfall.numpy() <= 0

    def get_skill_eval_states(self) -> Array | None:
        """Returns the initial observations [N, D] for the skill displacement metrics, or None to omit those metrics."""
        return None

    @property
    def idle_action(self) -> Array:
        """The action [A] of the do-nothing baseline, in `action_range`."""
        return np.zeros(self.action_size).clip(*self.action_range)

    def is_stuck(self, obs: Tensor) -> Tensor:
        """Returns whether each state in `obs` [..., D] may be irrecoverable, as bool [...]. Logged as `world/stuck`."""
        return torch.zeros_like(obs[..., 0], dtype=torch.bool)

    def compute_failure_risk(self, obs: Tensor) -> Tensor:
        """Returns how near each state in `obs` [..., D] is to a failure, from 0 to 1, [...]."""
        return torch.zeros_like(obs[..., 0])

    # Goals and initial states

    def distance(self, obs: Tensor) -> Tensor:
        """Returns the `separation` [...] of `obs` [..., D] from `goal`."""
        return self.separation(obs, obs.new_tensor(self.goal))

    def draw_goals(self, count: int, rng: np.random.Generator) -> Array:
        """Samples raw desired goals [count, G] of a goal-conditioned task, without moving any robot."""
        assert self.goal_space
        return self.draw_starts(count, rng)[:, self.goal_space.desired_slice]

    def goal_examples(self, count: int, rng: np.random.Generator) -> Array:
        """Returns observations of success [count, D], for the goal classifier if no `goal_examples` file is set."""
        return np.tile(self.goal, (count, 1))

    def goal_state(self, obs: Tensor) -> Tensor:
        """Maps `obs` [..., D] to the values [..., G] that define success, scaled to a magnitude of about 1."""
        return obs

    def normalize_goal_state(self, state: Tensor) -> Tensor:
        """Normalizes a `goal_state` [..., G] whose scale is known only from running statistics."""
        return state

    def get_reset_targets(self) -> Array:
        """Returns the observations [K, D] that the skills of a reset controller are rewarded for reaching."""
        return self.get_eval_initial_states()[:3]

    @property
    def episode_start(self) -> Array:
        """The observation [D] at which Leave No Trace and forward-backward RL start each forward turn."""
        return self.home

    def compute_start_distance(self, obs: Tensor) -> Tensor:
        """Returns the `separation` [...] of `obs` [..., D] from `episode_start`, divided by `tolerance`."""
        return self.separation(obs, obs.new_tensor(self.episode_start)) / self.tolerance

    # Observations

    @property
    def observation_size(self) -> int:
        """D, the length of a flat observation."""
        return len(self.home)

    def flatten(self, obs: Any) -> Any:
        """Converts what a user passes to a loaded agent, such as a dict of arrays, to flat observations [..., D]."""
        return obs

    def to_float32(self, obs: Array) -> Array:
        """Converts raw observations [..., D] to those that players and reward terms receive."""
        return np.asarray(obs - self.observation_offset, np.float32)

    def features(self, obs: Tensor) -> Tensor:
        """Maps `obs` [..., D] to the input [..., F] of actors and critics, scaled to a magnitude of about 1."""
        return obs

    def get_actor_mask(self) -> Tensor | None:
        """Returns which of the `features` the actors see, as bool [F], or None for all. Critics see all."""
        return None

    def skill_state(self, view: Tensor) -> Tensor:
        """Maps observations in the player's frame [..., D] to the input [..., S] of the skill reward.

        Giving x and y extra weight here would amount to an xy prior.
        """
        return view

    def position(self, obs: Tensor) -> Tensor:
        """Maps `obs` [..., D] to x and y [..., 2], for metrics, plots and the xy prior."""
        return obs[..., :2]

    def heading(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Maps `obs` [..., D] to the cosine [...] and the sine [...] of the yaw of the body at `position`."""
        return torch.ones_like(obs[..., 0]), torch.zeros_like(obs[..., 0])

    def symmetries(self) -> list[tuple[Array, Array]]:
        """Returns pairs of matrices, P [D, D] and Q [A, A], for data augmentation.

        `obs @ P` and `action @ Q` must map every valid transition to another valid transition.
        """
        return []

    # Reference frames

    def translate_to_start(self, obs: Tensor, start: Tensor) -> Tensor:
        """Returns `obs` [..., D] with the origin at the position of the observation `start` [..., D]."""
        return torch.cat([obs[..., :2] - start[..., :2], obs[..., 2:]], -1)

    def transform_to_start_frame(self, obs: Tensor, start: Tensor) -> Tensor:
        """Returns `obs` [..., D] relative to the pose of `start` [..., D]. By default it is only translated."""
        return self.translate_to_start(obs, start)

    def transform_to_frame(self, obs: Tensor, start: Tensor, frame: Frame) -> Tensor:
        """Returns `obs` [..., D] in a player's `frame`, for a turn whose first observation is `start` [..., D]."""
        if frame == "world":
            return obs
        if frame == "shifted":
            return self.translate_to_start(obs, start)
        return self.transform_to_start_frame(obs, start)

    # Actions

    def rescale_action(self, action: Tensor) -> Tensor:
        """Maps a player's `action` [..., A] from [-1, 1] to `action_range`."""
        if self.action_range is Task.action_range:
            return action
        low, high = torch.as_tensor(self.action_range, dtype=action.dtype)
        return (action * ((high - low) / 2) + (high + low) / 2).clamp(low, high)

    @property
    def home_action(self) -> Array:
        """The action [A], in [-1, 1], that is applied between turns if `homing` is set."""
        return np.zeros(self.action_size)

    def compute_scripted_action(self, obs: Array) -> Array:
        """Returns the actions [N, A], in `action_range`, with which a hand-written policy solves the task."""
        raise InputError("this task has no scripted policy; give demonstrations=FILE")

    # Normalization

    def calibrate(self, obs: Array) -> None:  # noqa: B027
        """May set `observation_offset` from raw observations [N, D]: any goal examples, then a run's first ones.

        A collective call: every rank makes it.
        """

    def update_normalizers(self, obs: Tensor, reward: Tensor) -> None:  # noqa: B027
        """Updates the normalization statistics from `obs` [N, D] and `reward` [N, 1].

        A collective call: every rank makes it once per iteration, while no player acts or learns.
        """

    @property
    def reward_scale(self) -> float:
        """The number by which the task's reward is divided for learning."""
        return 1.0

    # Life cycle and checkpoints

    def validate_for_training(self) -> None:  # noqa: B027
        """Raises `InputError` if something that only training needs is missing, such as a reward function."""

    def prepare_copies(self) -> None:  # noqa: B027
        """Called before a run that creates more than one env, counting those of evaluation."""

    def close(self) -> None:  # noqa: B027
        """Releases the resources that the task holds outside its worlds."""

    def state_dict(self) -> dict[str, Any]:
        """Returns the statistics from `calibrate` and `update_normalizers`, which are saved with the agent."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Restores the result of `state_dict`."""

    def to_spec(self) -> dict[str, Any]:
        """Returns the `spec` from which `make_task` rebuilds this task without its files."""
        return {}


def validate_outcome(outcome: Any, num_envs: int, observation_size: int, source: str) -> Outcome:
    """Returns the result of `World.step` as arrays of the expected shapes, or raises an error that names the field."""
    if not isinstance(outcome, tuple) or len(outcome) not in (4, 5):
        raise RunError(f"{source}: step returned a {type(outcome).__name__}; expected an Outcome")
    obs, reward, failed, broken, truncated = (np.asarray(value) for value in Outcome(*outcome))
    if obs.shape != (num_envs, observation_size):
        raise RunError(f"{source}: step returned obs of shape {obs.shape}; expected {(num_envs, observation_size)}")
    if reward.size != num_envs:
        raise RunError(f"{source}: step returned reward of shape {reward.shape}; expected {(num_envs,)}")
    flags = {"failed": failed, "broken": broken, "truncated": truncated}
    for name, flag in flags.items():
        if flag.size not in (1, num_envs) or flag.dtype.kind not in "biuf":
            raise RunError(f"{source}: step returned {name} of shape {flag.shape}; expected {num_envs} booleans")
        flags[name] = np.full(num_envs, flag.reshape(-1), bool)
    return Outcome(obs, reward.reshape(-1), **flags)


def require_finite(values: Array, source: str, name: str) -> Array:
    """Returns `values`, [N] or [N, D], or raises a `RunError` that says which `source` returned NaN or infinity."""
    is_finite = np.isfinite(values)
    if is_finite.all():
        return values
    index = tuple(np.argwhere(~is_finite)[0])
    location = f", at index {index[1]}" if len(index) > 1 else ""
    raise RunError(f"{source} returned {values[index]} in its {name}{location}")
