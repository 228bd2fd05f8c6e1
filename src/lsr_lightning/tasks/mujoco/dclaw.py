"""The paper's manipulation task: a three-fingered hand moves a free object to (0, 0) and to a yaw of -π/2."""

from importlib.resources import files

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch
from numpy.typing import ArrayLike
from scipy.linalg import block_diag
from torch import Tensor

from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.simulator import SimulatedTask, SimulatorStep

PI = np.pi
GOAL = (0.0, 0.0, -PI / 2)  # a pose of the object is (x, y, yaw)
_HOME_JOINT_ANGLES = np.tile([0, -PI / 3, PI / 3], 3)
_ACTION_SCALE = np.tile([PI / 3, PI / 3, PI / 2], 3)  # target joint angle = action · scale
_MAX_JOINT_DELTA = 0.15  # radians between a commanded and a measured joint angle
_WORKSPACE_LIMIT = 0.155  # the task fails if the object's |x| or |y| exceeds this

# From R3L's evaluation protocol.
_EVAL_POSES = [
    (0, 0, 0), (0, 0, -PI), (0, 0, -PI / 2), (0, 0, PI / 2),
    (-0.05, 0.075, -PI), (-0.075, 0.05, -PI / 2), (-0.05, 0.05, -3 * PI / 4),
    (0.05, 0.075, -PI), (0.075, 0.05, PI / 2), (0.05, 0.05, 3 * PI / 4),
    (-0.075, -0.05, -PI / 2), (-0.05, -0.05, -PI / 4),
    (0.05, -0.075, 0), (0.075, -0.05, PI / 2), (0.05, -0.05, PI / 4),
]  # fmt: skip
_RESET_POSES = [(0.05, -0.05, PI / 2), (0, 0, -PI / 6), (-0.04, -0.04, -PI / 2)]


def make_observations(poses: ArrayLike) -> Array:
    """Returns observations [N, 22] with the object in `poses`, [N, 3] or [3], and the fingers at their home angles."""
    x, y, yaw = np.array(poses, float).reshape(-1, 3).T
    joint_angles = np.tile(_HOME_JOINT_ANGLES, (len(x), 1))
    last_action = np.zeros((len(x), 9))
    return np.column_stack([x, y, np.cos(yaw), np.sin(yaw), joint_angles, last_action])


class DClaw(SimulatedTask):
    """The observation is the object's x, y, cos(yaw) and sin(yaw), the 9 joint angles, and the last action.

    qpos is the 9 joint angles, then the object's x, y, z, roll, pitch and yaw. `userdata` holds the last action.
    """

    home = make_observations((0, 0, 0))[0]
    goal = make_observations(GOAL)[0]
    action_size = 9
    substeps = 40
    trial_steps = 100
    tolerance = 0.15

    @property
    def home_action(self) -> Array:
        return _HOME_JOINT_ANGLES / _ACTION_SCALE

    @property
    def idle_action(self) -> Array:
        return self.home_action

    def spec(self) -> mujoco.MjSpec:
        return mujoco.MjSpec.from_string(files("lsr_lightning.tasks.mujoco").joinpath("dclaw.xml").read_text())

    def simplify_physics(self, spec: mujoco.MjSpec) -> None:
        """Uses a longer timestep, and disables contacts of the small brackets, which are the unnamed geoms."""
        super().simplify_physics(spec)
        spec.option.timestep = 0.01
        spec.option.tolerance = 1e-6
        for geom in spec.geoms:
            if not geom.name:
                geom.contype = 0
                geom.conaffinity = 0

    def read(self, batch: Batch) -> Array:
        joint_angles = batch.qpos[:, :9]
        xy = batch.qpos[:, 9:11]
        yaw = batch.qpos[:, 14:]
        return np.concatenate([xy, np.cos(yaw), np.sin(yaw), joint_angles, batch.userdata], axis=1)

    def write(self, batch: Batch, env_indices: Array, obs: Array) -> None:
        batch.qpos[env_indices, :9] = obs[..., 4:13]
        batch.qpos[env_indices, 9:11] = obs[..., :2]
        batch.qpos[env_indices, 14] = np.arctan2(obs[..., 3], obs[..., 2])
        batch.userdata[env_indices] = obs[..., 13:]

    def control(self, batch: Batch, action: Array) -> None:
        joint_angles = batch.qpos[:, :9]
        delta = action * _ACTION_SCALE - joint_angles
        batch.ctrl[:] = joint_angles + delta.clip(-_MAX_JOINT_DELTA, _MAX_JOINT_DELTA)
        batch.userdata[:] = action

    def reward(self, step: SimulatorStep) -> Array:
        position_error = np.linalg.norm(step.batch.qpos[:, 9:12], axis=1)
        angle_offsets = step.batch.qpos[:, 12:] - [0, 0, GOAL[2]]
        wrapped_offsets = (angle_offsets + PI) % (2 * PI) - PI
        angle_error = np.linalg.norm(wrapped_offsets, axis=1)
        return -2 * np.log(20 * (position_error + 0.01)) - np.log(angle_error + 0.005)

    def failed(self, obs: Array) -> Array:
        return np.abs(obs[:, :2]).max(axis=1) > _WORKSPACE_LIMIT

    def separation(self, obs: Tensor, other: Tensor) -> Tensor:
        position_error, yaw_error = _compute_pose_errors(obs, other)
        return position_error / 0.25 + yaw_error / PI

    def goal_state(self, obs: Tensor) -> Tensor:
        return torch.cat([obs[..., :2] * 10, obs[..., 2:4]], -1)

    def heading(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        return obs[..., 2], obs[..., 3]

    def features(self, obs: Tensor) -> Tensor:
        """Returns the object's pose, the joint angles, and the fingertip positions relative to the object."""
        joint_angles = obs[..., 4:13]
        yaw = torch.atan2(obs[..., 3:4], obs[..., 2:3])
        tip_x, tip_y, tip_z = compute_fingertip_positions(joint_angles)
        offset_x = tip_x - obs[..., :1]
        offset_y = tip_y - obs[..., 1:2]
        tip_distance = (offset_x * offset_x + offset_y * offset_y).sqrt()
        tip_bearing = torch.atan2(offset_y, offset_x) - yaw

        # The object has three-fold rotational symmetry, so contact depends on three times each angle.
        phase = 3 * torch.cat([yaw, tip_bearing], -1)
        pose_features = torch.cat([obs[..., :2] * 25, obs[..., 2:4] * 1.5, phase.cos(), phase.sin()], -1)
        tip_features = torch.cat([offset_x, offset_y, 2 * tip_distance - 0.16, 3 * (tip_z - 0.05)], -1) * 12
        return torch.cat([pose_features, joint_angles * 1.5, tip_features], -1)

    def symmetries(self) -> list[tuple[Array, Array]]:
        """Rotations of the object by 120°, each with and without a reflection in y, which swaps two fingers."""
        finger_swap = np.kron([[0, 1, 0], [1, 0, 0], [0, 0, 1]], np.diag([-1, 1, 1]))
        reflection = block_diag(np.diag([1, -1, -1, 1]), finger_swap, finger_swap)
        symmetries: list[tuple[Array, Array]] = []
        for angle in (0, 2 * PI / 3, -2 * PI / 3):
            cos = np.cos(angle)
            sin = np.sin(angle)
            rotation = block_diag(np.eye(2), [[cos, sin], [-sin, cos]], np.eye(18))
            symmetries.append((rotation, np.eye(9)))
            symmetries.append((rotation @ reflection, finger_swap))
        return symmetries

    def draw_starts(self, count: int, rng: np.random.Generator) -> Array:
        return make_observations(rng.uniform(-1, 1, (count, 3)) * [0.055, 0.055, PI])

    def get_eval_initial_states(self) -> Array:
        return make_observations(_EVAL_POSES)

    def get_reset_targets(self) -> Array:
        return make_observations(_RESET_POSES)

    def goal_examples(self, count: int, rng: np.random.Generator) -> Array:
        """R3L's procedure: start at the goal, take random actions, and keep the states that are still near it."""
        num_envs = 16
        world = self.world(num_envs)
        examples = np.empty((0, self.observation_size))
        while len(examples) < count:
            pose_noise = rng.uniform(-1, 1, (num_envs, 3)) * [0, 0, 0.05]
            world.place(np.arange(num_envs), make_observations(GOAL + pose_noise))
            for _ in range(25):
                action = rng.uniform(-1, 1, (num_envs, self.action_size))
                for _ in range(4):  # action repeat
                    obs = world.step(action).obs
                position_error, yaw_error = _compute_pose_errors(torch.from_numpy(obs), torch.from_numpy(self.goal))
                is_near_goal = (position_error < 0.035) & (yaw_error < 0.15)
                examples = np.concatenate([examples, obs[is_near_goal.numpy()]])
        return rng.permutation(examples)[:count]

    def score(self, obs: Array, failed: Array) -> dict[str, Array]:
        position_error, yaw_error = _compute_pose_errors(torch.from_numpy(obs), torch.from_numpy(self.goal))
        distance = self.distance(torch.from_numpy(obs)).numpy()
        return {
            "success": (distance < self.tolerance) & ~failed,
            "pose_distance": distance,
            "position_error": position_error.numpy(),
            "yaw_error": yaw_error.numpy(),
        }


def compute_fingertip_positions(joint_angles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Forward kinematics, accurate to 1 mm. Maps `joint_angles` [..., 9] to the world x, y and z, each [..., 3]."""
    proximal, middle, distal = joint_angles.unflatten(-1, (3, 3)).unbind(-1)
    length = 0.0665 + 0.068 * middle.cos() + 0.076 * (middle + distal).cos()
    radial = 0.062 - 0.068 * middle.sin() - 0.076 * (middle + distal).sin()
    tangential = length * proximal.sin()

    mount_angles = joint_angles.new_tensor([PI / 3, -PI / 3, PI])
    cos = mount_angles.cos()
    sin = mount_angles.sin()
    x = 0.01 + cos * radial - sin * tangential
    y = sin * radial + cos * tangential
    z = 0.23075 - length * proximal.cos()
    return x, y, z


def _compute_pose_errors(obs: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the distance in meters, and the yaw difference in [0, π], between two poses of the object."""
    x, y, cos, sin = obs[..., :4].unbind(-1)
    other_x, other_y, other_cos, other_sin = other[..., :4].unbind(-1)
    position_error = torch.hypot(x - other_x, y - other_y)
    yaw_error = torch.atan2(sin * other_cos - cos * other_sin, cos * other_cos + sin * other_sin).abs()
    return position_error, yaw_error
