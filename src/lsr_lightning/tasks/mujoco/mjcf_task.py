"""The tasks that a task file defines. They use the same batched simulator as the built-in tasks."""

import inspect
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch
from torch import Tensor

from lsr_lightning.errors import InputError, RunError, wrap_user_errors
from lsr_lightning.tasks.contract import Array, Task, require_finite
from lsr_lightning.tasks.mujoco.costs import StepCost
from lsr_lightning.tasks.mujoco.initial_states import complete_state
from lsr_lightning.tasks.mujoco.model import FREE, HINGE, SLIDE, make_data
from lsr_lightning.tasks.mujoco.regions import Region
from lsr_lightning.tasks.mujoco.simulator import SimulatedTask, SimulatorStep
from lsr_lightning.tasks.mujoco.task_file import MjcfTaskSpec, RewardWeights
from lsr_lightning.tasks.normalized_task import NormalizedTask
from lsr_lightning.utils.imports import import_object

_DEFAULT_REWARD_WEIGHTS = RewardWeights(distance=1, near=5, failure=300)  # those of `Locomotion.reward`


class GoalCoordinate(NamedTuple):
    """The target `value` of one entry of qpos."""

    qpos_index: int
    joint_index: int
    value: float


class MjcfTask(NormalizedTask, SimulatedTask):
    """The observation is qpos, qvel, act and, if it matters, the previous action. The goal is in entries of qpos.

    After the model's own values, `userdata` holds the env's action delay, then its latest actions, newest first.
    """

    output_fields: Sequence[str] = ("actuator_force", "site_xpos", "sensordata")
    unit: float  # the distance in joint coordinates that is a `separation` of 1

    def __init__(self, task_spec: MjcfTaskSpec, model: mujoco.MjModel) -> None:
        self.task_spec = task_spec
        self.model = model
        self.options = task_spec.options
        self.substeps = task_spec.get_substeps(model)
        self.period = task_spec.get_control_period(model)
        self.trial_steps = task_spec.file.trial_steps
        self.action_size = model.nu
        self.act_size = model.na if task_spec.observes_act else 0

        self.keyframe = task_spec.get_keyframe(model)
        home_data = make_data(model, self.keyframe)
        self.home = np.concatenate([home_data.qpos, home_data.qvel, home_data.act[: self.act_size]])
        action_bounds, self.home_control = self.get_action_bounds_and_home()
        self.action_range = action_bounds.astype(np.float32)
        if self.options.observes_previous_action:
            self.home = np.concatenate([self.home, self.idle_action])
        self.state_size = len(self.home)
        self.home = self.extend_observations(self.home[None])[0]

        self.start_region = Region(model, task_spec.start, "start")
        self.workspace = Region(model, task_spec.workspace, "workspace")
        if self.workspace.fields - {"qpos"}:
            self.observes_positions = True
            self.output_fields = (*self.output_fields, "xpos")

        self.cost_function = StepCost(self.options.costs, model, action_bounds)
        self.delay_index = model.nuserdata
        self.history_length = max(2, 1 + self.options.hardware.delay)
        if task_spec.records_step_info:
            force_count = len(home_data.actuator_force)
            self.step_info_sizes = {
                "cost": 1,
                "body_contact": 1,
                "actuator_force": force_count,
                "site_position": 3 * model.nsite,
            }

        self.has_goal = bool(task_spec.goal) or not task_spec.reward_function
        self.goal_coordinates = _list_goal_coordinates(task_spec, model)
        self.goal = self.home.copy()
        for coordinate in self.goal_coordinates:
            self.goal[coordinate.qpos_index] = coordinate.value
        # The entries of qpos in which distance is measured.
        self.distance_indices = [coordinate.qpos_index for coordinate in self.goal_coordinates] or list(range(model.nq))

        is_continuous_joint = (model.jnt_type == HINGE) & ~model.jnt_limited.astype(bool)
        self.continuous_joint_indices = model.jnt_qposadr[is_continuous_joint].tolist()  # into qpos
        feature_size = len(self.get_raw_features(torch.tensor(self.home)))
        self.create_normalizers(feature_size, _compute_min_std(model))

    def extend_observations(self, states: Array) -> Array:
        """Maps rows [N, state_size] of qpos, qvel, act and the previous action to observations [N, D]."""
        return states

    def sample_start_region(self, count: int, rng: np.random.Generator) -> Array:
        """Returns copies of `home` [count, D] in which the coordinates of the task file's `start` are sampled."""
        states = np.tile(self.home, (count, 1))
        states[:, self.start_region.qpos_indices] = self.start_region.sample(count, rng)
        return self.complete_states(states, self.start_region.qpos_indices)

    def complete_states(self, states: Array, sampled_indices: list[int]) -> Array:
        """Applies `complete_state` to each row of `states`, in place. `sampled_indices` index qpos."""
        model = self.model
        if not sampled_indices or not (model.na or model.neq):
            return states
        joint_indices = model.jnt_qposadr.searchsorted(sampled_indices, "right") - 1
        dofs = model.jnt_dofadr[joint_indices] + sampled_indices - model.jnt_qposadr[joint_indices]
        for state in states:
            qpos, act = complete_state(model, self.keyframe, state[: model.nq], dofs.tolist())
            state[: model.nq] = qpos
            state[model.nq + model.nv :][: self.act_size] = act[: self.act_size]
        return states

    def detect_failure(self, obs: Array, batch: Batch) -> Array:
        return self.failed(obs) | ~self.workspace.contains(self.workspace.read(batch.bind))

    def get_action_bounds_and_home(self) -> tuple[Array, Array]:
        """Returns the lowest and the highest action [2, A], and the action [A] of the home keyframe."""
        return self.model.actuator_ctrlrange.T, make_data(self.model, self.keyframe).ctrl.copy()

    @property
    def idle_action(self) -> Array:
        return self.home_control.clip(*self.action_range)

    @property
    def reports_return(self) -> bool:  # type: ignore[override]
        return self.task_spec.file.reward is not None

    def read(self, batch: Batch) -> Array:
        columns = [batch.qpos, batch.qvel, batch.act[:, : self.act_size]]
        if self.options.observes_previous_action:
            columns.append(self._get_action_history(batch)[:, 0])
        return np.concatenate(columns, axis=1)

    def write(self, batch: Batch, env_indices: Array, obs: Array) -> None:
        sizes = [self.model.nq, self.model.nv, self.act_size]
        qpos, qvel, act, previous_action = np.split(obs, np.cumsum(sizes), axis=-1)
        batch.qpos[env_indices] = qpos
        batch.qvel[env_indices] = qvel
        batch.act[env_indices, : self.act_size] = act
        if self.task_spec.records_step_info:
            is_observed = self.options.observes_previous_action
            self._get_action_history(batch)[env_indices] = (
                previous_action[..., None, :] if is_observed else self.idle_action
            )

    def control(self, batch: Batch, action: Array) -> None:
        if self.task_spec.records_step_info:
            history = self._get_action_history(batch)
            history[:] = np.concatenate([action[:, None], history[:, :-1]], axis=1)
            action = history[np.arange(len(action)), batch.userdata[:, self.delay_index].astype(int)]
        super().control(batch, action)

    def detect_body_contact(self, batch: Batch) -> Array:
        """Returns whether a part other than a foot touched the ground at the end of the last step, [N]."""
        return np.zeros(batch.nsim, bool)

    def read_step_info(self, batch: Batch) -> dict[str, Array]:
        body_contact = self.detect_body_contact(batch)
        if not self.task_spec.records_step_info:
            return {"body_contact": body_contact[:, None]}
        history = self._get_action_history(batch)
        actuator_force = batch.bind("actuator_force")
        return {
            "cost": self.cost_function(batch.qpos, actuator_force, history[:, 0] - history[:, 1], body_contact)[
                :, None
            ],
            "body_contact": body_contact[:, None],
            "actuator_force": actuator_force,
            "site_position": batch.bind("site_xpos").reshape(batch.nsim, -1),
        }

    def _get_action_history(self, batch: Batch) -> Array:
        """Returns a view [N, history_length, A]."""
        history = batch.userdata[:, self.delay_index + 1 :][:, : self.history_length * self.action_size]
        return history.reshape(batch.nsim, self.history_length, -1, copy=False)

    def validate_for_training(self) -> None:
        _ = self._reward_function  # raises if the import fails

    def spec(self) -> mujoco.MjSpec:
        spec = self.task_spec.spec()
        if self.task_spec.records_step_info:
            spec.nuserdata = self.delay_index + 1 + self.history_length * self.action_size
        return spec

    def to_spec(self) -> dict[str, Any]:
        return self.task_spec.to_spec()

    def separation(self, obs: Tensor, other: Tensor) -> Tensor:
        return self.compute_offsets(obs, other).square().sum(-1).sqrt() / self.unit

    def compute_offsets(self, obs: Tensor, other: Tensor) -> Tensor:
        """Returns `obs` - `other` at `distance_indices`. The offset of a continuous joint is wrapped to [-π, π]."""
        offsets = obs[..., self.distance_indices] - other[..., self.distance_indices]
        wrap_mask = offsets.new_tensor([index in self.continuous_joint_indices for index in self.distance_indices])
        revolutions = (offsets / (2 * np.pi)).round()
        return offsets - wrap_mask * (2 * np.pi) * revolutions

    def encode_angles(self, obs: Tensor, start_index: int = 0) -> Tensor:
        """Returns `obs[..., start_index:]`, with the unbounded angles of continuous joints last, as cos and sin."""
        angle_indices = self.continuous_joint_indices
        other_indices = [index for index in range(start_index, obs.shape[-1]) if index not in angle_indices]
        angles = obs[..., angle_indices]
        return torch.cat([obs[..., other_indices], angles.cos(), angles.sin()], -1)

    def reward(self, step: SimulatorStep) -> Array:
        weights = self.task_spec.file.reward or _DEFAULT_REWARD_WEIGHTS
        distance = self._compute_goal_distance(step.after)
        progress = self._compute_goal_distance(step.before) - distance
        proximity = np.exp(-np.square(distance / (self.tolerance * self.unit)))
        low, high = self.action_range
        normalized_action = 2 * (step.action - low) / (high - low) - 1
        effort = np.square(normalized_action).mean(1)

        reward = weights.progress * progress - weights.distance * distance - weights.effort * effort
        is_new_failure = step.failed & ~self.failed(step.before)  # a robot that recovers lies for many steps
        reward += weights.near * proximity - weights.failure * is_new_failure
        if weights.function:
            reward += self._call_reward_function(weights.function, step)
        return reward

    def score(self, obs: Array, failed: Array) -> dict[str, Array]:
        if not self.has_goal:
            return {}
        return Task.score(self, obs, failed) | {"final_distance": self._compute_goal_distance(obs)}

    def _compute_goal_distance(self, obs: Array) -> Array:
        """Returns the distance in joint coordinates (radians or meters), whereas `distance` divides it by `unit`."""
        return self.unit * self.distance(torch.from_numpy(obs)).numpy()

    def _call_reward_function(self, name: str, step: SimulatorStep) -> Array:
        batch = step.batch
        getters = {
            "previous_action": lambda: self._get_action_history(batch)[:, 1],
            "actuator_force": lambda: batch.bind("actuator_force"),
            "site_position": lambda: batch.bind("site_xpos"),
        }
        with wrap_user_errors(f"the reward function {name}"):
            keywords = {key: getters[key]().copy() for key in self._reward_parameters if key in getters}
            arguments = (step.before.copy(), step.action.copy(), step.after.copy())
            reward = np.asarray(self._reward_function(*arguments, **keywords), float)
        num_envs = len(step.after)
        if reward.shape not in ((num_envs,), (num_envs, 1)):
            raise RunError(f"{name} returned rewards of shape {reward.shape}; expected {(num_envs,)}, one for each row")
        return require_finite(reward.reshape(-1), name, "reward")

    @cached_property
    def _reward_parameters(self) -> list[str]:
        """The names of the reward function's parameters after the first three."""
        return list(inspect.signature(self._reward_function).parameters)[3:]

    @cached_property
    def _reward_function(self) -> Any:
        """Imported lazily, so that a trained agent loads without the user's module."""
        name = self.task_spec.reward_function
        return import_object(name, "reward") if name else None


class FixedBaseMjcfTask(MjcfTask):
    """The task of a robot that is attached to the world."""

    tolerance = 0.15

    def __init__(self, task_spec: MjcfTaskSpec, model: mujoco.MjModel) -> None:
        super().__init__(task_spec, model)
        self.unit = 1.0  # provisional: `_compute_goal_distance` reads it
        mean_start_distance = 1.0
        if self.has_goal:
            mean_start_distance = float(self._compute_goal_distance(self.get_eval_initial_states()).mean())
        file_tolerance = task_spec.file.tolerance
        if mean_start_distance <= (file_tolerance or 0):
            raise InputError(
                f"the evaluation's initial states are at the goal already (mean distance {mean_start_distance:g}); "
                "give the goal's joints a range, move the goal, or lower tolerance"
            )
        self.unit = file_tolerance / self.tolerance if file_tolerance else mean_start_distance

        # With a single goal coordinate, the second axis of plots is qvel[0].
        self.plot_indices = [*self.distance_indices, model.nq][:2]
        self.axis_labels = [f"qpos[{index}]" if index < model.nq else "qvel[0]" for index in self.plot_indices]

    def get_raw_features(self, obs: Tensor) -> Tensor:
        return self.encode_angles(obs)

    def goal_state(self, obs: Tensor) -> Tensor:
        return self.compute_offsets(obs, obs.new_tensor(self.goal)) / self.unit

    def position(self, obs: Tensor) -> Tensor:
        return obs[..., self.plot_indices]

    def draw_starts(self, count: int, rng: np.random.Generator) -> Array:
        """Returns copies of `home` in which the coordinates of `start`, or else of the goal, are sampled uniformly."""
        if self.task_spec.start:
            return self.sample_start_region(count, rng)
        model = self.model
        states = np.tile(self.home, (count, 1))
        for coordinate in self.goal_coordinates:
            qpos_index, joint_index, _ = coordinate
            if model.jnt_type[joint_index] == FREE and qpos_index - model.jnt_qposadr[joint_index] == 2:
                continue  # a sampled z could put the object below the floor
            low, high = self._get_sampling_range(coordinate)
            states[:, qpos_index] = rng.uniform(low, high, count)
        return self.complete_states(states, [coordinate.qpos_index for coordinate in self.goal_coordinates])

    def goal_examples(self, count: int, rng: np.random.Generator) -> Array:
        return np.tile(self.complete_states(self.goal[None].copy(), self.distance_indices), (count, 1))

    def _get_sampling_range(self, coordinate: GoalCoordinate) -> tuple[float, float]:
        """Returns the joint's limits or, if it has none, an interval that is centered on the goal."""
        if self.model.jnt_limited[coordinate.joint_index]:
            low, high = self.model.jnt_range[coordinate.joint_index]
            return low, high
        if coordinate.qpos_index in self.continuous_joint_indices:
            half_width = np.pi
        else:
            half_width = float(np.linalg.norm(self.goal - self.home))
        return coordinate.value - half_width, coordinate.value + half_width


def _list_goal_coordinates(task_spec: MjcfTaskSpec, model: mujoco.MjModel) -> list[GoalCoordinate]:
    if task_spec.has_floating_base and not task_spec.goal:
        return [GoalCoordinate(0, 0, 0.0), GoalCoordinate(1, 0, 0.0)]  # the base's x and y at the origin
    coordinates = []
    for joint_name, values in task_spec.goal.items():
        joint = model.joint(joint_name)
        for axis, value in enumerate(values):
            coordinates.append(GoalCoordinate(int(joint.qposadr[0]) + axis, joint.id, value))
    return coordinates


def _compute_min_std(model: mujoco.MjModel) -> float:
    """Returns the lower bound on the normalizer's std, which keeps it from amplifying the jitter of a body at rest.

    The bound shrinks with the model and with the travel of its slide joints, so that small motions stay resolvable.
    """
    is_limited_slide = (model.jnt_type == SLIDE) & model.jnt_limited.astype(bool)
    slide_travel = np.ptp(model.jnt_range[is_limited_slide], axis=1)
    return 0.02 * float(min(1, 10 * model.stat.extent, *(10 * slide_travel)))
