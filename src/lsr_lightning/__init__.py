"""Reset-free reinforcement learning and skill discovery."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from lsr_lightning.api import export, load, resume, train, transfer, video
    from lsr_lightning.envs.factories import make_env, make_gym_env
    from lsr_lightning.skill_env import SkillEnv
    from lsr_lightning.training.modules import MetaController, ResetGame

__all__ = [
    "MetaController",
    "ResetGame",
    "SkillEnv",
    "export",
    "load",
    "make_env",
    "make_gym_env",
    "resume",
    "train",
    "transfer",
    "video",
]

# Public names are imported on first use, so that the CLI starts without torch. Those not listed here are in `api`.
_MODULE_BY_NAME = {
    "MetaController": "training.modules",
    "ResetGame": "training.modules",
    "SkillEnv": "skill_env",
    "make_env": "envs.factories",
    "make_gym_env": "envs.factories",
}

# MLflow and ONNX Runtime read these variables at import time.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def _register_env(name: str, class_name: str, max_episode_steps: int, **env_kwargs: str) -> None:
    entry_point = f"{__name__}.envs.gym_env:{class_name}"
    gymnasium.register(f"{__name__}/{name}-v0", entry_point, max_episode_steps=max_episode_steps, kwargs=env_kwargs)


_register_env("Point", "TaskGymEnv", max_episode_steps=200, task="point")
_register_env("Ant", "TaskGymEnv", max_episode_steps=200, task="ant")
_register_env("DClaw", "TaskGymEnv", max_episode_steps=100, task="dclaw")
_register_env("Tabletop", "TaskGymEnv", max_episode_steps=200, task="tabletop")
_register_env("Door", "TaskGymEnv", max_episode_steps=300, task="door")
_register_env("Waypoints", "NavigationGymEnv", max_episode_steps=4500, course="waypoints")
_register_env("Maze", "NavigationGymEnv", max_episode_steps=4500, course="maze")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("lsr-lightning")
    if name in __all__:
        module_name = _MODULE_BY_NAME.get(name, "api")
        return getattr(import_module(f"{__name__}.{module_name}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
