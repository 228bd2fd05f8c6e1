"""Converts a checkpoint from format 1 to format 2."""

import io
from typing import Any

import torch

Checkpoint = dict[str, Any]


def migrate_format_1(checkpoint: Checkpoint) -> None:
    """Converts to format 2, in place. The agent's actions and the run's update schedule stay as they were."""
    config = checkpoint["config"]
    world_size = config["trainer"]["devices"] * config["trainer"]["num_nodes"]
    config["require_updates"] = False
    # In format 1, N ranks made 1/N of the updates.
    if checkpoint["kind"] == "transfer":
        config["controller"]["updates_per_decision"] /= world_size
        migrate_format_1(checkpoint["agent"]["skills"])
    else:
        for section in ("learner", "classifier"):
            config[section]["updates_per_step"] /= world_size
        _migrate_task(checkpoint["agent"]["task"])
    if "ranks" not in checkpoint:
        return
    checkpoint.update(inputs={}, readings={})
    if checkpoint["kind"] == "train":
        steps = checkpoint["steps"]
        checkpoint["iteration_start"] = steps - steps % (config["collect"] * config["robots"] * world_size)
        for rank in checkpoint["ranks"]:
            rank.update(is_stored=False, global_generators={})
            if config["task"].startswith("gym:"):
                for env in rank["env"]["world"].get("envs", ()):
                    env["generators"] = {"np_random": env.pop("rng")}


def _migrate_task(task: dict[str, Any]) -> None:
    saved, statistics = task["saved"], task["statistics"]
    if "layout" in saved:
        saved.update(half_precision=False, normalizes_goal_state=False)
        statistics["offset"] = torch.zeros_like(statistics["home"])
    if "archive" in saved:
        saved.update(observes_act=False, has_floating_base=_had_floating_base(saved["archive"]))
    if "layout" in saved or "archive" in saved:
        statistics["states"]["floor"] = 1e-3 if "layout" in saved else 0.02
        statistics["rewards"]["floor"] = 0.0


def _had_floating_base(archive: bytes) -> bool:
    """Format 1's rule, which saw only actuators on joints."""
    import mujoco

    model = mujoco.MjSpec.from_zip(io.BytesIO(archive)).compile()
    trees = model.body_rootid[model.jnt_bodyid]
    joints = model.actuator_trnid[model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT, 0]
    return bool(model.jnt_type[0] == mujoco.mjtJoint.mjJNT_FREE and (not len(joints) or trees[0] in trees[joints]))
