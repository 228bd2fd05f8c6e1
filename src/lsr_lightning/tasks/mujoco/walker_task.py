"""The task of a task file whose robot is on a free joint."""

import math
from functools import cached_property

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch
from scipy.spatial.transform import Rotation
from torch import Tensor

from lsr_lightning.config.schema import Frame
from lsr_lightning.errors import InputError
from lsr_lightning.tasks.contract import Array, Task, World
from lsr_lightning.tasks.mujoco import joint_control
from lsr_lightning.tasks.mujoco.free_body import FreeBody
from lsr_lightning.tasks.mujoco.mjcf_task import MjcfTask
from lsr_lightning.tasks.mujoco.model import make_data
from lsr_lightning.tasks.mujoco.randomization import RandomizedSimulator
from lsr_lightning.tasks.mujoco.robot_options import HardwareOptions
from lsr_lightning.tasks.mujoco.simulator import MujocoSimulator
from lsr_lightning.tasks.mujoco.stance import GroundContactSensors, compute_long_axis
from lsr_lightning.tasks.mujoco.task_file import MjcfTaskSpec

STANDING_UP_Z = 0.9
STANDING_HEIGHT_FRACTION = 0.7
_SKILL_SECONDS = 7.5
_MAX_RECOVERY_OFFSET = 0.5  # radians between a joint and its target, at a recovery action of 1
_MAX_STAND_UP_DEVIATION = 0.3  # radians; at twice this, the legs fold completely
_FALL_COUNT = 32
_SETTLING_SECONDS = 1.0
_PRIVILEGED_BASE_FEATURES = slice(4, 7)  # of `compute_base_features`: the planar velocity and the height


class WalkerTask(MjcfTask, FreeBody):
    """The features and frames of `FreeBody`, for any goal and home pose, with a rule for falls and for standing."""

    def __init__(self, task_spec: MjcfTaskSpec, model: mujoco.MjModel) -> None:
        self._nq = model.nq  # `MjcfTask.__init__` reads it through `get_raw_features`
        self.stance = task_spec.find_stance(model)
        self.contact_sensors = None
        if self.stance:
            self.contact_sensors = GroundContactSensors(model, self.stance, task_spec.options.fall.contacts)
        if task_spec.has_joint_control:
            self._select_control(task_spec, model)
        super().__init__(task_spec, model)
        self.skill_eval_steps = max(1, round(_SKILL_SECONDS / self.period))
        self.ground_z = self.stance.ground_z if self.stance else 0.0
        self.standing_height = self.stance.height if self.stance else float(self.home[2])
        self.unit = task_spec.file.tolerance or 1.0
        self.height_scale = max(float(self.home[2]), float(model.stat.meansize))
        w, x, y, z = self.home[3:7] / np.linalg.norm(self.home[3:7])
        # q @ inverse_home_rotation is the quaternion product q ⊗ q_home⁻¹.
        self.inverse_home_rotation = np.array([[w, -x, -y, -z], [x, w, z, -y], [y, -z, w, x], [z, y, -x, w]])

    # Control

    def _select_control(self, task_spec: MjcfTaskSpec, model: mujoco.MjModel) -> None:
        """Completes `task_spec`, so that a stored run keeps its gains."""
        assert self.stance
        options = task_spec.options
        keyframe = task_spec.get_keyframe(model)
        period = task_spec.get_control_period(model)
        options.control = joint_control.select_control(task_spec.spec(), keyframe, self.stance, period, options.control)
        self.joint_indices = joint_control.get_joint_qpos_indices(model).tolist()
        self.crouch_pose = joint_control.find_crouch_pose(model, keyframe, self.stance)
        self.target_limits = joint_control.compute_target_limits(model).astype(np.float32)

    def get_action_bounds_and_home(self) -> tuple[Array, Array]:
        if not self.task_spec.has_joint_control:
            return super().get_action_bounds_and_home()
        control = self.options.control
        return joint_control.compute_target_range(self.model, control), np.array(control.center)

    @property
    def control_range(self) -> Array:
        return self.target_limits if self.task_spec.has_joint_control else self.action_range

    def rescale_recovery_action(self, action: Tensor, obs: Tensor) -> Tensor:
        """Maps `action` [B, A] in [-1, 1] to targets around the joints' angles: a gait's range cannot roll a robot.

        Once the torso is level, the center moves toward `_compute_stand_up_targets`, so that a zero action stands up.
        Any earlier, extending the legs would roll the robot back.
        """
        if not self.task_spec.has_joint_control:
            return self.rescale_action(action)
        low, high = torch.as_tensor(self.target_limits)
        angles = obs[:, self.joint_indices]
        uprightness = ((self.compute_up_z(obs) - STANDING_UP_Z) * 10 + 0.5).clamp(0, 1)
        stand_up_offset = (self._compute_stand_up_targets(angles) - angles).clamp(
            -_MAX_RECOVERY_OFFSET, _MAX_RECOVERY_OFFSET
        )
        return (angles + uprightness[:, None] * stand_up_offset + _MAX_RECOVERY_OFFSET * action).clamp(low, high)

    def _compute_stand_up_targets(self, angles: Tensor) -> Tensor:
        """Returns the home pose if `angles` [B, A] are near the line from the crouch to it, and else the crouch.

        A leg that is tucked in or kneeling can move only when it is folded, and so carries no load.
        """
        crouch = angles.new_tensor(self.crouch_pose)
        extension = angles.new_tensor(self.home_control) - crouch
        offset = angles - crouch
        progress = (offset * extension).sum(-1, keepdim=True) / (extension.square().sum() + 1e-6)
        deviation = (offset - progress.clamp(min=0) * extension).abs().amax(-1, keepdim=True)
        return crouch + (2 - deviation / _MAX_STAND_UP_DEVIATION).clamp(0, 1) * extension

    def spec(self) -> mujoco.MjSpec:
        spec = super().spec()
        if self.task_spec.has_joint_control:
            joint_control.apply_joint_control(spec, self.model, self.options.control)
        if self.contact_sensors:
            self.contact_sensors.add_to_spec(spec)
        return spec

    def simplify_physics(self, spec: mujoco.MjSpec) -> None:
        if self.task_spec.has_joint_control:
            joint_control.simplify_legged_physics(spec, self.period)
        else:
            super().simplify_physics(spec)

    def make_training_world(self, robots: int, threads: int, exact: bool) -> World:
        world = self.world(robots, threads, exact)
        hardware = self.options.hardware
        if hardware == HardwareOptions(onboard=hardware.onboard):
            return world
        assert isinstance(world, MujocoSimulator)
        return RandomizedSimulator(world, hardware, self.delay_index)

    # Falls

    def compute_z(self, height_fraction: float) -> float:
        """Returns the z of the base at `height_fraction` of its standing height."""
        return self.ground_z + height_fraction * self.standing_height

    def failed(self, obs: Array) -> Array:
        fall = self.options.fall
        is_tilted = self.compute_up_z(torch.from_numpy(obs)).numpy() < math.cos(math.radians(fall.tilt))
        return is_tilted | (obs[:, 2] < self.compute_z(fall.height)) if fall.height else is_tilted

    def detect_failure(self, obs: Array, batch: Batch) -> Array:
        if not self.contact_sensors:
            return self.failed(obs)
        return self.failed(obs) | self.contact_sensors.has_fall_contact(batch.bind("sensordata"))

    def detect_body_contact(self, batch: Batch) -> Array:
        if not self.contact_sensors:
            return super().detect_body_contact(batch)
        return self.contact_sensors.has_body_contact(batch.bind("sensordata"))

    def is_stuck(self, obs: Tensor) -> Tensor:
        return super().is_stuck(obs) & (self.options.fall.tilt > 90)  # otherwise such a state is a fall

    def is_standing(self, obs: Tensor) -> Tensor:
        """Maps observations [..., D] to whether the robot is upright and near its standing height, [...]."""
        is_high = obs[..., 2] > self.compute_z(STANDING_HEIGHT_FRACTION)
        return is_high & (self.compute_up_z(obs) > STANDING_UP_Z)

    def compute_joint_offsets(self, obs: Tensor) -> Tensor:
        """Returns the positions of the limited joints relative to the home pose, [..., J]."""
        indices = self.cost_function.limited_indices.tolist()
        return obs[..., indices] - obs.new_tensor(self.home[indices])

    def compute_posture_features(self, obs: Tensor) -> Tensor:
        """Returns what on-board sensors measure: the up vector, joint positions, and angular and joint velocities."""
        velocities = obs[..., self._nq + 3 : self._nq + self.model.nv]
        features = [2 * self.compute_up_vector(obs), self.compute_joint_offsets(obs), 0.2 * velocities]
        return torch.cat([*features, obs[..., self._nq + self.model.nv :]], -1)

    @cached_property
    def fallen_states(self) -> Array:
        """Fixed observations [32, D] of the robot after it has been dropped on its left, its right and its back."""
        rng = np.random.default_rng(0)
        obs = self.make_states_near_goal(np.zeros((_FALL_COUNT, 2)), np.zeros(_FALL_COUNT))
        geom_xy = make_data(self.model, self.keyframe).geom_xpos[:, :2]
        foot_xy = geom_xy[self.stance.feet] if self.stance else np.zeros((1, 2))
        long_axis = compute_long_axis(foot_xy)
        roll = np.resize([np.pi / 2, -np.pi / 2, np.pi, np.pi], _FALL_COUNT) + rng.uniform(-0.2, 0.2, _FALL_COUNT)
        rotation = Rotation.from_rotvec(np.outer(rng.uniform(-np.pi, np.pi, _FALL_COUNT), [0, 0, 1]))
        rotation *= Rotation.from_rotvec(np.outer(roll, [*long_axis, 0]))
        obs[:, 3:7] = (rotation * Rotation.from_quat(self.home[3:7], scalar_first=True)).as_quat(scalar_first=True)
        obs[:, 2] = self.compute_z(1) + np.abs(foot_xy - self.home[:2]).max()

        world = self.world(_FALL_COUNT)
        world.place(np.arange(_FALL_COUNT), obs)
        idle_action = np.tile(self.idle_action, (_FALL_COUNT, 1))
        states = obs.copy()
        for _ in range(round(_SETTLING_SECONDS / self.period)):
            obs = world.step(idle_action).obs
            is_fallen = self.compute_up_z(torch.from_numpy(obs)).numpy() < 0.5  # a robot may roll onto its feet
            states[is_fallen] = obs[is_fallen]
        return states

    # Features and frames

    def get_actor_mask(self) -> Tensor | None:
        if not self.options.hardware.onboard:
            return None
        home = torch.tensor(self.home).float()
        mask = torch.ones_like(self.features(home), dtype=torch.bool)
        mask[_PRIVILEGED_BASE_FEATURES] = False
        vertical_velocity_index = self._nq - 7 - len(self.continuous_joint_indices)  # in `get_raw_features`
        mask[len(self.compute_base_features(home)) + vertical_velocity_index] = False
        return mask

    def get_orientation(self, obs: Tensor) -> Tensor:
        return obs[..., 3:7] @ obs.new_tensor(self.inverse_home_rotation)

    def make_rest_states(self, xy: Array, heading: Array) -> Array:
        obs = np.tile(self.home, (len(xy), 1))
        obs[:, :2] = xy
        # The quaternion is (cos(heading / 2), 0, 0, sin(heading / 2)) ⊗ q_home.
        obs[:, 3:7] = np.outer(np.cos(heading / 2), self.inverse_home_rotation[:, 0])
        obs[:, 3:7] += np.outer(np.sin(heading / 2), self.inverse_home_rotation[:, 3])
        return obs

    def get_raw_features(self, obs: Tensor) -> Tensor:
        """Omits the base's pose and planar velocity, which `compute_base_features` covers."""
        values = self.encode_angles(obs, start_index=7)
        velocity_index = self._nq - 7 - len(self.continuous_joint_indices)
        return torch.cat([values[..., :velocity_index], values[..., velocity_index + 2 :]], -1)

    def features(self, obs: Tensor) -> Tensor:
        base_features = self.compute_base_features(obs - self._get_goal_offset(obs))
        joint_features = self.observation_normalizer(self.get_raw_features(obs))
        return torch.cat([base_features, joint_features], -1)

    def transform_to_frame(self, obs: Tensor, start: Tensor, frame: Frame) -> Tensor:
        """`features` are relative to the goal, so a start-relative frame maps `start` to the goal's position."""
        if frame == "world":
            return obs
        return super().transform_to_frame(obs, start, frame) + self._get_goal_offset(obs)

    def skill_state(self, view: Tensor) -> Tensor:
        return view / self.unit

    def _get_goal_offset(self, obs: Tensor) -> Tensor:
        """Returns the goal's x and y, padded with zeros to [D], with the dtype and device of `obs`."""
        return obs.new_tensor(np.pad(self.goal[:2], (0, self.observation_size - 2)))


def require_walker(task: Task, setting: str) -> WalkerTask:
    """Returns `task`, or raises an `InputError` that names the `setting` which needs a `WalkerTask`."""
    if not isinstance(task, WalkerTask):
        raise InputError(f"{setting} is for a task file whose robot is on a free joint")
    return task
