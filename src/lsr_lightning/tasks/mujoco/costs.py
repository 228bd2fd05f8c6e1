"""The costs of a task file, which are subtracted from every player's reward."""

import mujoco
import numpy as np

from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.joint_control import compute_force_limits
from lsr_lightning.tasks.mujoco.model import HINGE, SLIDE
from lsr_lightning.tasks.mujoco.robot_options import CostWeights

_LIMIT_MARGIN = 0.05  # of a joint's range, at each end


class StepCost:
    """The weighted sum of the costs in `weights`, for the compiled `model` and actions in `action_range` [2, A]."""

    def __init__(self, weights: CostWeights, model: mujoco.MjModel, action_range: Array) -> None:
        self.weights = weights
        self.action_half_range = np.ptp(action_range, axis=0) / 2
        force_limits = np.abs(compute_force_limits(model)).max(1)
        self.force_scale = np.where(np.isfinite(force_limits) & (force_limits > 0), force_limits, 1)
        is_limited = np.isin(model.jnt_type, [HINGE, SLIDE]) & model.jnt_limited.astype(bool)
        self.limited_indices = model.jnt_qposadr[is_limited]  # into qpos
        self.joint_low, self.joint_high = model.jnt_range[is_limited].T

    def __call__(self, qpos: Array, actuator_force: Array, action_change: Array, body_contact: Array) -> Array:
        """Returns the cost of each env's step, [N]."""
        weights = self.weights
        cost = (weights.body_contact or 0.0) * body_contact
        if weights.torque:
            cost = cost + weights.torque * np.square(actuator_force / self.force_scale).mean(1)
        if weights.action_rate:
            cost = cost + weights.action_rate * np.square(action_change / self.action_half_range).mean(1)
        if weights.joint_limits and len(self.limited_indices):
            position = (qpos[:, self.limited_indices] - self.joint_low) / (self.joint_high - self.joint_low)
            depth = 1 - np.minimum(position, 1 - position) / _LIMIT_MARGIN
            cost = cost + weights.joint_limits * depth.clip(min=0).mean(1)
        return cost
