"""Runs an exported walker with only MuJoCo and ONNX Runtime. It starts on its back, gets up and walks to its goal.

python run_export.py quadruped.xml runs/quadruped/onnx
"""

import argparse
import json
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime


class Robot:
    """The user's unchanged model, controlled as deploy.json describes. On hardware, replace `observe` and `step`."""

    def __init__(self, model, description):
        self.model = model
        self.data = mujoco.MjData(model)
        self.description = description
        self.action = description["action"]
        self.previous_action = np.array(self.action["initial"])
        self.data.qpos = description["home"]
        mujoco.mj_forward(model, self.data)
        self.home_up = self.data.xmat[model.jnt_bodyid[0], 6:].copy()
        if self.action["type"] == "joint_position":
            model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION  # `step` applies the torques itself
            self.torque_limits = np.array([limits or [-np.inf, np.inf] for limits in self.action["torque_limits"]])

    def observe(self):
        values = {"qpos": self.data.qpos, "qvel": self.data.qvel, "act": self.data.act}
        values["previous_action"] = self.previous_action
        return np.concatenate([values[name] for name in self.description["observation"]], dtype=np.float32)

    def step(self, action):
        self.previous_action = action
        joints = self.model.actuator_trnid[:, 0]  # the order of `action["joints"]`
        for _ in range(round(self.description["control_period"] / self.model.opt.timestep)):
            if self.action["type"] == "ctrl":
                self.data.ctrl = action
            else:
                angle = self.data.qpos[self.model.jnt_qposadr[joints]]
                dofs = self.model.jnt_dofadr[joints]
                torque = self.action["kp"] * (action - angle) - self.action["kd"] * self.data.qvel[dofs]
                self.data.qfrc_applied[dofs] = torque.clip(*self.torque_limits.T)
            mujoco.mj_step(self.model, self.data)

    def is_above(self, threshold):
        """Returns whether the torso is more upright and higher than `threshold`, `fall` or `standing`."""
        limits = self.description[threshold]
        up_z = self.data.xmat[self.model.jnt_bodyid[0], 6:] @ self.home_up
        return up_z > limits["up_z"] and self.data.qpos[2] > limits["height"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the MJCF file")
    parser.add_argument("export", type=Path, help="the directory that `lsr export` wrote")
    parser.add_argument("--seconds", type=float, default=15)
    arguments = parser.parse_args()
    description = json.loads((arguments.export / "deploy.json").read_text())
    robot = Robot(mujoco.MjModel.from_xml_path(arguments.model), description)
    if not all((arguments.export / f"{name}.onnx").exists() for name in ("forward", "recovery")):
        parser.error("this example needs forward.onnx and recovery.onnx")
    policies = {
        name: onnxruntime.InferenceSession(arguments.export / f"{name}.onnx") for name in ("forward", "recovery")
    }

    robot.data.qpos[:7] = [3, 2, 1.5 * robot.data.qpos[2], 0, 1, 0, 0]
    mujoco.mj_forward(robot.model, robot.data)
    player = "forward"
    standing_seconds = 0.0
    while robot.data.time < arguments.seconds:
        standing_seconds = standing_seconds + description["control_period"] if robot.is_above("standing") else 0.0
        if player == "forward" and not robot.is_above("fall"):
            player = "recovery"
            print(f"{robot.data.time:5.2f} s: fallen")
        elif player == "recovery" and standing_seconds > 0.5:
            player = "forward"
            print(f"{robot.data.time:5.2f} s: standing")
        (action,) = policies[player].run(None, {"obs": robot.observe()[None]})
        robot.step(action[0])
    print(f"{robot.data.time:5.2f} s: at x = {robot.data.qpos[0]:.2f}, y = {robot.data.qpos[1]:.2f}")


if __name__ == "__main__":
    main()
