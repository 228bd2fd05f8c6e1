"""Egocentric features and coordinate frames for a robot whose first joint is a free joint."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.locomotion import Locomotion, log_scale_vector, rotate_inverse

_FLIP_THRESHOLD = -0.8  # the task fails if the cosine of the torso's tilt is below this
_SAFE_UP_Z = 0.9  # the cosine of the tilt above which there is no risk of a failure


class FreeBody(Locomotion):
    """The observation is qpos (x, y, z, quaternion, joints), then qvel (linear, angular, joints)."""

    @cached_property
    def height_scale(self) -> float:
        """The length, in meters, by which features divide the torso's height."""
        return float(self.home[2])

    def get_orientation(self, obs: Tensor) -> Tensor:
        """Returns the torso's quaternion (w, x, y, z), which is the identity in the home pose."""
        return obs[..., 3:7]

    def make_rest_states(self, xy: Array, heading: Array) -> Array:
        obs = np.tile(self.home, (len(xy), 1))
        obs[:, :2] = xy
        obs[:, 3] = np.cos(heading / 2)
        obs[:, 6] = np.sin(heading / 2)
        return obs

    def failed(self, obs: Array) -> Array:
        return self.compute_up_z(torch.from_numpy(obs)).numpy() < _FLIP_THRESHOLD

    def is_stuck(self, obs: Tensor) -> Tensor:
        return self.compute_up_z(obs) < 0

    def compute_failure_risk(self, obs: Tensor) -> Tensor:
        return (2 * (_SAFE_UP_Z - self.compute_up_z(obs))).clamp(0, 1)

    def compute_up_z(self, obs: Tensor) -> Tensor:
        """Returns the cosine of the torso's tilt, [...]."""
        _, x, y, _ = self.get_orientation(obs).unbind(-1)
        return 1 - 2 * (x * x + y * y)

    def compute_up_vector(self, obs: Tensor) -> Tensor:
        """Returns the world's z axis in the torso's frame, [..., 3]."""
        return torch.stack(_compute_up_vector(self.get_orientation(obs)), -1)

    def heading(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        return _double_angle(*_compute_half_heading(self.get_orientation(obs)))

    def transform_to_start_frame(self, obs: Tensor, start: Tensor) -> Tensor:
        half_heading = _compute_half_heading(self.get_orientation(start))
        heading = _double_angle(*half_heading)
        x, y = rotate_inverse(obs[..., 0] - start[..., 0], obs[..., 1] - start[..., 1], *heading)
        # A rotation about the z axis rotates the quaternion's pairs (w, z) and (x, y) by half its angle.
        qw, qz = rotate_inverse(obs[..., 3], obs[..., 6], *half_heading)
        qx, qy = rotate_inverse(obs[..., 4], obs[..., 5], *half_heading)

        pose = torch.stack([x, y, obs[..., 2], qw, qx, qy, qz], -1)
        joint_positions = obs[..., 7 : self._nq]
        planar_velocity = torch.stack(rotate_inverse(*self.velocity(obs), *heading), -1)
        other_velocities = obs[..., self._nq + 2 :]
        return torch.cat([pose, joint_positions, planar_velocity, other_velocities], -1)

    def compute_base_features(self, obs: Tensor) -> Tensor:
        """Returns [..., 10]: the offset to the origin (2), heading (2), planar velocity (2), height, up vector (3).

        The offset, which is log-scaled, and the velocity are in the robot's heading frame.
        """
        # Minimize the number of tensor operations: for one row, their overhead far exceeds their arithmetic.
        x, y, z = obs[..., :3].unbind(-1)
        vx, vy = self.velocity(obs)
        if self.unit != 1:
            x, y, vx, vy = (value / self.unit for value in (x, y, vx, vy))
        quaternion = self.get_orientation(obs)
        heading = _double_angle(*_compute_half_heading(quaternion))
        to_origin = log_scale_vector(*rotate_inverse(-x, -y, *heading))
        velocity = rotate_inverse(vx, vy, *heading)
        height = (z / self.height_scale - float(self.home[2]) / self.height_scale) * 3
        return torch.stack([*to_origin, *heading, *velocity, height, *_compute_up_vector(quaternion)], -1)

    def features(self, obs: Tensor) -> Tensor:
        joint_positions = obs[..., 7 : self._nq]
        other_velocities = obs[..., self._nq + 2 :]
        return torch.cat([self.compute_base_features(obs), joint_positions * 1.5, other_velocities * 0.4], -1)


def _compute_half_heading(quaternion: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the cosine and sine of half the twist about the z axis, which stays defined when the torso tilts."""
    w = quaternion[..., 0]
    z = quaternion[..., 3]
    inverse_norm = (w * w + z * z + 1e-12).rsqrt()
    return w * inverse_norm, z * inverse_norm


def _double_angle(cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    return cos * cos - sin * sin, (cos + cos) * sin


def _compute_up_vector(quaternion: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the world's z axis in the torso's frame."""
    w, x, y, z = quaternion.unbind(-1)
    return 2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)
