"""One instance of a user's Gymnasium env. Worker processes import this module, so it must not import torch."""

import difflib
import sys
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from lsr_lightning.errors import InputError, wrap_user_errors
from lsr_lightning.tasks.gymnasium.env_state import EnvState
from lsr_lightning.tasks.gymnasium.goals import GoalInterface, is_goal_env
from lsr_lightning.tasks.gymnasium.result_parser import ResultParser, StepResult
from lsr_lightning.tasks.gymnasium.spaces import Array, get_action_bounds, get_layout
from lsr_lightning.utils.imports import import_object, instantiate
from lsr_lightning.utils.random_state import (
    get_generator_state,
    get_global_generators,
    is_generator,
    seed_generators,
    set_generator_state,
)


def find_env_spec(name: str) -> EnvSpec:
    """Returns the spec that is registered for `name`: `ID` or `MODULE:ID`. An ID with no version means the latest."""
    module, _, env_id = name.rpartition(":")
    if module:
        import_object(f"{module}:", "task")
    versions = [spec for spec in gymnasium.registry.values() if env_id in (spec.id, spec.id.rpartition("-v")[0])]
    if versions:
        return max(versions, key=lambda spec: spec.version or 0)
    close_matches = difflib.get_close_matches(env_id, gymnasium.registry, n=1)
    hint = f"did you mean {close_matches[0]!r}? " if close_matches else ""
    raise InputError(f"unknown id {env_id!r}; {hint}If a module registers it, write gym:MODULE:{env_id}")


@dataclass
class EnvFactory:
    """Creates the env of `spec` without its time limit. `label` names the task in error messages."""

    spec: EnvSpec
    env_kwargs: dict[str, Any]
    label: str

    def __call__(self) -> gymnasium.Env[Any, Any]:
        env_kwargs = self.env_kwargs | {"max_episode_steps": -1, "disable_env_checker": True}
        return instantiate(gymnasium.make, self.label, self.spec, **env_kwargs)


class GymInstance:
    """An env with flat actions and observations, validated results and a `state_dict`.

    Args:
        owns_process: Whether the global random generators are seeded and saved as part of the env.
    """

    def __init__(self, factory: EnvFactory, owns_process: bool = False) -> None:
        self.label = factory.label
        self.owns_process = owns_process
        self.env = factory()
        self.state = EnvState(self.env)
        if "mujoco" in sys.modules:
            from lsr_lightning.tasks.mujoco.log import disable_log_file

            disable_log_file()
        try:
            self.layout = get_layout(self.env.observation_space)
            self.action_bounds = get_action_bounds(self.env.action_space)
            self._reject_observation_normalization()
        except (InputError, AttributeError) as error:
            self.env.close()
            raise InputError(f"{self.label}: {error}") from None
        self.parser = ResultParser(self.layout, self.label)
        self.goals = GoalInterface(self.env, self.label) if is_goal_env(self.env, self.layout) else None

    def get_space_spec(self) -> dict[str, Any]:
        """Returns the observation and action spaces as built-in types, which checkpoints store."""
        return {
            "layout": self.layout,
            "bounds": self.action_bounds.tolist(),
            "half_precision": bool(self.env.action_space.dtype == np.float16),
            "has_goals": self.goals is not None,
        }

    def reset(self, seed: int | None) -> Array:
        """Returns the observation [D]. `seed` also seeds the generators that the env and its wrappers hold."""
        if seed is not None:
            seed_generators(self._find_generators(), seed)
        with wrap_user_errors(f"{self.label}: reset"):
            result = self.env.reset(seed=seed)
        return self.parser.parse_reset(result)

    def step(self, action: Array) -> tuple[*StepResult, bool]:
        """Applies `action` [A], in the env's units. Returns obs [D], reward, terminated, truncated and success."""
        space: Any = self.env.action_space
        action = action.reshape(space.shape).astype(space.dtype)
        action = np.asarray(action.clip(space.low, space.high))  # clip turns a 0-d array into a scalar
        with wrap_user_errors(f"{self.label}: step"):
            result = self.env.step(action)
        step_result = self.parser.parse_step(result)
        return *step_result, self.goals is not None and self.goals.is_success(result[0], step_result[1], result[4])

    def compute_reward(self, achieved: Array, desired: Array) -> Array:
        """Maps the goals [N, G] of a goal env to rewards [N]."""
        assert self.goals
        return self.goals.compute_reward(achieved, desired)

    def state_dict(self) -> dict[str, Any] | None:
        """Returns None if the env's full state is not known."""
        if not self.state.backend:
            return None
        with wrap_user_errors(f"{self.label}: get_state"):
            state = self.state.read()
        generator_states = {name: get_generator_state(generator) for name, generator in self._find_generators().items()}
        return {"state": state, "generators": generator_states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.reset(0)  # an env may create some of its attributes only in `reset`
        for name, generator in self._find_generators().items():
            if name in state["generators"]:
                set_generator_state(generator, state["generators"][name])
        with wrap_user_errors(f"{self.label}: set_state"):
            self.state.write(state["state"])

    def get_metadata(self) -> dict[str, Any]:
        return {**self.env.metadata, "backend": self.state.backend}

    def render(self) -> Any:
        with wrap_user_errors(f"{self.label}: render"):
            return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _list_layers(self) -> list[Any]:
        """Returns the wrappers, outermost first, and then the base env."""
        layers = [self.env]
        while isinstance(layers[-1], gymnasium.Wrapper):
            layers.append(layers[-1].env)
        return layers

    def _reject_observation_normalization(self) -> None:
        for layer in self._list_layers():
            if getattr(layer, "update_running_mean", False) and hasattr(layer, "obs_rms"):
                raise InputError(
                    "NormalizeObservation gives each copy its own running statistics, so no policy fits all copies; "
                    "remove it, since players normalize observations themselves"
                )

    def _find_generators(self) -> dict[str, Any]:
        """Returns the random generators of the env, its wrappers and their spaces, by their keys in `state_dict`."""
        generators = {"np_random": self.env.unwrapped.np_random}
        for depth, layer in enumerate(reversed(self._list_layers())):
            for name, value in vars(layer).items():
                candidate = value.np_random if isinstance(value, gymnasium.Space) else value
                if name != "_np_random" and is_generator(candidate):
                    generators[f"{depth}.{name}"] = candidate
        if self.owns_process:
            generators |= get_global_generators()
        return generators
