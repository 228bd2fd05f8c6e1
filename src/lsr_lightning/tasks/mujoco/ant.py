"""Gymnasium's ant, with the paper's lower gear ratio of 30."""

from importlib.resources import files

import mujoco
import numpy as np

from lsr_lightning.tasks.mujoco.free_body import FreeBody

_HOME_TORSO_POSE = np.array([0, 0, 0.55, 1, 0, 0, 0])  # position and quaternion
_HOME_JOINT_ANGLES = np.array([0, 1, 0, -1, 0, -1, 0, 1])  # the hip and the ankle of each leg


class Ant(FreeBody):
    home = np.concatenate([_HOME_TORSO_POSE, _HOME_JOINT_ANGLES, np.zeros(14)])
    action_size = 8
    substeps = 5

    def spec(self) -> mujoco.MjSpec:
        spec = mujoco.MjSpec.from_string(files("gymnasium").joinpath("envs/mujoco/assets/ant.xml").read_text())
        for actuator in spec.actuators:
            actuator.gear[0] = 30
        return spec

    def simplify_physics(self, spec: mujoco.MjSpec) -> None:
        """Three RK4 steps in place of five. Gaits do not carry over from a first-order integrator."""
        spec.option.timestep *= self.substeps / 3
        spec.option.tolerance = 1e-4
