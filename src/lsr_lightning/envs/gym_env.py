"""Tasks as single Gymnasium envs. `lsr_lightning/__init__.py` registers the built-in ones."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from lsr_lightning.config.compose import compose_transfer_config
from lsr_lightning.errors import InputError
from lsr_lightning.tasks import make_task
from lsr_lightning.tasks.contract import Array, World, validate_outcome
from lsr_lightning.tasks.mujoco.camera import Camera
from lsr_lightning.tasks.mujoco.locomotion import Locomotion
from lsr_lightning.tasks.mujoco.navigation import NavigationTask
from lsr_lightning.tasks.mujoco.simulator import MujocoSimulator
from lsr_lightning.utils.imports import add_file_search_paths
from lsr_lightning.utils.tensors import to_arrays, to_tensors

StepResult = tuple[Array, float, bool, bool, dict[str, Any]]
_SINGLE_ENV_INDEX = np.arange(1)
_IMAGE_SIZE = 480


class TaskGymEnv(gymnasium.Env[Array, Array]):
    """Starts in a random initial state of `task`, and terminates at a failure. `info` holds the task's metrics."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, task: str, task_args: dict[str, Any] | None = None, render_mode: str | None = None) -> None:
        add_file_search_paths(task)
        self.task = make_task(task, task_args)
        self.task.validate_for_training()
        self.world = self._build_world()
        self.render_mode = render_mode
        self.camera: Camera | None = None
        if isinstance(self.world, MujocoSimulator):
            self.metadata = self.metadata | {"render_fps": round(1 / self.world.period)}
        elif render_mode is None:
            self.metadata = {"render_modes": []}
        else:
            self.world.close()
            raise InputError(f"render_mode={render_mode} needs a MuJoCo task, and task={task} is not one")
        low, high = (np.full(self.task.action_size, bound, np.float32) for bound in self.task.action_range)
        self.action_space = Box(low, high)
        self.observation_space = Box(-np.inf, np.inf, (self.task.observation_size,), np.float64)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.world.seed(seed)
        self.world.place(_SINGLE_ENV_INDEX, self._sample_initial_state())
        return np.array(self.world.observe()[0], np.float64), {}

    def step(self, action: Array) -> StepResult:
        outcome = self.world.step(np.asarray(action)[None])
        outcome = validate_outcome(outcome, 1, self.task.observation_size, type(self.task).__name__)
        obs = np.array(outcome.obs, np.float64)
        info = {name: values[0].item() for name, values in self.task.score(obs, outcome.failed).items()}
        truncated = outcome.broken | outcome.truncated
        return obs[0], float(outcome.reward[0]), bool(outcome.failed[0]), bool(truncated[0]), info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        assert isinstance(self.world, MujocoSimulator)
        self.camera = self.camera or Camera(self.world, _IMAGE_SIZE)
        return self.camera.render(0)

    def close(self) -> None:
        if self.camera:
            self.camera.close()
            self.camera = None
        self.world.close()

    def get_state(self) -> dict[str, Any]:
        return to_arrays(self.world.state_dict())

    def set_state(self, state: dict[str, Any]) -> None:
        self.world.load_state_dict(to_tensors(state))

    def _build_world(self) -> World:
        return self.task.world(1)

    def _sample_initial_state(self) -> Array:
        return self.task.draw_starts(1, self.np_random)


class NavigationGymEnv(TaskGymEnv):
    """Rewards each meter of progress along `course`, and terminates at its last goal.

    `info["goal"]` is the number of goals reached.
    """

    task: Locomotion

    def __init__(self, course: str, robot: str = "ant", render_mode: str | None = None) -> None:
        self.course = NavigationTask(compose_transfer_config({"task": course, "skills": "-"}).course)
        self.goal_index = np.zeros(1, np.int64)
        super().__init__(robot, render_mode=render_mode)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        self.goal_index = np.zeros(1, np.int64)
        obs, _ = super().reset(seed=seed)
        return obs, {"goal": 0}

    def step(self, action: Array) -> StepResult:
        distance = self.course.compute_remaining_distance(self.world.observe()[:, :2], self.goal_index)
        obs, _, failed, diverged, _ = super().step(action)
        xy = obs[None, :2]
        if not (failed or diverged):
            self.goal_index = self.course.update_goal_index(xy, self.goal_index)
        next_distance = self.course.compute_remaining_distance(xy, self.goal_index)
        reward = 0.0 if diverged else float((distance - next_distance)[0])
        goal_index = int(self.goal_index[0])
        is_solved = goal_index == len(self.course.goals)
        return obs, reward, failed or is_solved, diverged, {"goal": goal_index, "success": is_solved}

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"goal": self.goal_index}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.goal_index = state["goal"]

    def _build_world(self) -> World:
        if not isinstance(self.task, Locomotion):
            raise InputError("a course needs a robot that can walk")
        return self.course.world(self.task, 1, 1)

    def _sample_initial_state(self) -> Array:
        return self.course.draw_starts(self.task, 1, self.np_random)
