"""Converts a checkpoint from format 3 to format 4, which added joint control, fall rules and recovery."""

import math
from typing import Any

import torch


def migrate_format_3(checkpoint: dict[str, Any]) -> None:
    """Converts in place. A task file's robot keeps `ctrl` as its action, the ant's flip rule, and no costs."""
    if checkpoint["kind"] == "transfer":
        migrate_format_3(checkpoint["agent"]["skills"])
        return
    task_spec = checkpoint["agent"]["task"]["spec"]
    if "archive" in task_spec:
        options = {"control": {"type": "ctrl"}, "fall": {"tilt": math.degrees(math.acos(-0.8))}}
        task_spec.update(records_step_info=False, options=options)
    if "interventions" in checkpoint:
        checkpoint["failure_count"] = checkpoint["interventions"]  # an upper bound: other resets were not told apart
    for rank in filter(None, checkpoint.get("ranks", ())):
        turn_taking = rank["worker"]["turn_taking"]
        player = turn_taking["turns"]["player"]
        turn_taking["history"] = {"previous_player": player.clone(), "consecutive_steps": torch.zeros_like(player)}
