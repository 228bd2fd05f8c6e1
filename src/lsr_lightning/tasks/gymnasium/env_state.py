"""Reads and writes the state of a Gymnasium env, for the envs whose full state is known."""

import inspect
from typing import Any

import gymnasium
import numpy as np

# Gymnasium's MuJoCo envs read these before they step, when they still hold the values of the previous step.
_DERIVED_FIELDS = ("xpos", "xipos")


class EnvState:
    """`backend` is `custom` for an env with `get_state` and `set_state`, or `classic_control` or `mujoco`.

    It is None for any other env, because a subclass or a wrapper may have additional state.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        while type(env) is gymnasium.wrappers.OrderEnforcing:
            env = env.env
        self.env: Any = env
        self.backend = _detect_backend(env)

    def read(self) -> Any:
        if self.backend == "custom":
            return self.env.get_state()
        if self.backend == "classic_control":
            return self.env.state
        return _read_mujoco_state(self.env.model, self.env.data)

    def write(self, state: Any) -> None:
        if self.backend == "custom":
            self.env.set_state(state)
        elif self.backend == "classic_control":
            self.env.state = state
        else:
            _write_mujoco_state(self.env.model, self.env.data, state)


def _detect_backend(env: Any) -> str | None:
    if _has_state_methods(env):
        return "custom"
    package = type(env).__module__.rpartition(".")[0].removeprefix("gymnasium.envs.")
    return package if package in ("classic_control", "mujoco") else None


def _has_state_methods(env: Any) -> bool:
    """Whether `env` has `get_state()` and `set_state(state)`. MujocoEnv's `set_state(qpos, qvel)` does not count."""
    if not (hasattr(env, "get_state") and hasattr(env, "set_state")):
        return False
    try:
        inspect.signature(env.set_state).bind(None)
    except TypeError:
        return False
    return True


def _read_mujoco_state(model: Any, data: Any) -> dict[str, Any]:
    import mujoco

    fields = mujoco.mjtState.mjSTATE_INTEGRATION
    physics = np.empty(mujoco.mj_stateSize(model, fields))
    mujoco.mj_getState(model, data, physics, fields)
    return {name: getattr(data, name) for name in _DERIVED_FIELDS} | {"physics": physics}


def _write_mujoco_state(model: Any, data: Any, state: dict[str, Any]) -> None:
    import mujoco

    mujoco.mj_setState(model, data, state["physics"], mujoco.mjtState.mjSTATE_INTEGRATION)
    for name in _DERIVED_FIELDS:
        getattr(data, name)[:] = state[name]
