"""deploy.json: what a program needs, beside the ONNX files and the user's own model, to run the robot."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from lsr_lightning.game.agent import Agent
from lsr_lightning.hierarchy.agent import TransferAgent
from lsr_lightning.tasks.mujoco.goal_mjcf_task import GoalMjcfTask
from lsr_lightning.tasks.mujoco.joint_control import compute_torque_limits
from lsr_lightning.tasks.mujoco.mjcf_task import MjcfTask
from lsr_lightning.tasks.mujoco.walker_task import STANDING_HEIGHT_FRACTION, STANDING_UP_Z, WalkerTask
from lsr_lightning.utils.files import write_text_atomic


def write_deployment_file(agent: Agent | TransferAgent, output_directory: Path) -> list[Path]:
    """Writes deploy.json if the task is that of a task file, and returns the paths that were written."""
    task = agent.task
    if not isinstance(task, MjcfTask):
        return []
    observation = ["qpos", "qvel"]
    if task.act_size:
        observation.append("act")
    if task.options.observes_previous_action:
        observation.append("previous_action")
    if task.task_spec.goal_ranges:
        observation += ["site_xpos", "achieved_goal", "desired_goal"]
    description = {
        "control_period": task.period,
        "observation": observation,
        "action": _describe_action(task),
        "home": task.home[: task.model.nq].tolist(),
        "num_skills": agent.num_skills,
    }
    if isinstance(task, GoalMjcfTask):
        description["goal"] = [coordinates._asdict() for coordinates in task.goal_region.coordinates.values()]
    if isinstance(task, WalkerTask):
        fall = task.options.fall
        description["fall"] = {
            "up_z": math.cos(math.radians(fall.tilt)),
            "height": task.compute_z(fall.height),
            "contacts": fall.contacts,
        }
        description["standing"] = {"up_z": STANDING_UP_Z, "height": task.compute_z(STANDING_HEIGHT_FRACTION)}
    path = output_directory / "deploy.json"
    write_text_atomic(path, json.dumps(description, indent=2) + "\n")
    return [path]


def _describe_action(task: MjcfTask) -> dict[str, Any]:
    control = task.options.control
    action: dict[str, Any] = {"type": control.type, "initial": task.idle_action.tolist()}
    if task.task_spec.has_joint_control:
        model = task.model
        action.update(joints=[model.joint(index).name for index in model.actuator_trnid[:, 0]])
        action.update(kp=control.kp, kd=control.kd)
        limits = compute_torque_limits(model)
        action["torque_limits"] = [row.tolist() if np.isfinite(row).all() else None for row in limits]
    return action
