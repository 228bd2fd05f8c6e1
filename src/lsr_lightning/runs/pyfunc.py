"""The loader module of `mlflow.pyfunc.load_model`. Registered models store its import path, so it must not move."""

from pathlib import Path
from typing import Any

import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from lsr_lightning.game.agent import Agent
from lsr_lightning.runs.checkpoint import load_checkpoint
from lsr_lightning.runs.loading import restore_skills
from lsr_lightning.tasks.contract import Array


class SkillPolicyModel:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    def predict(self, model_input: dict[str, Array], params: Any = None) -> Array:
        """Maps `z` [B], `obs` [B, D] and `start` [B, D] to actions, as `Agent.skill` does."""
        return self.agent.skill(model_input["z"], model_input["obs"], model_input["start"])


def make_input_example(checkpoint: dict[str, Any]) -> dict[str, Array]:
    obs = np.tile(restore_skills(checkpoint).task.home, (2, 1))
    return {"z": np.zeros(2, np.int64), "obs": obs, "start": obs}


def make_signature(checkpoint: dict[str, Any]) -> ModelSignature:
    agent = restore_skills(checkpoint)
    task = agent.task
    observation_shape = (-1, task.observation_size)
    inputs: list[Any] = [
        TensorSpec(np.dtype("int64"), (-1,), "z"),
        TensorSpec(np.dtype("float64"), observation_shape, "obs"),
        TensorSpec(np.dtype("float64"), observation_shape, "start"),
    ]
    action = agent.skill(0, task.home[None], task.home[None])
    output = TensorSpec(action.dtype, (-1, *action.shape[1:]))
    return ModelSignature(Schema(inputs), Schema([output]))


def _load_pyfunc(path: str) -> SkillPolicyModel:
    """MLflow calls this function by name, with the path of the model's checkpoint."""
    return SkillPolicyModel(restore_skills(load_checkpoint(Path(path))))
