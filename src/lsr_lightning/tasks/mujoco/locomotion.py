"""The paper's locomotion task: reach the origin from any position."""

from abc import abstractmethod
from functools import cached_property

import numpy as np
from torch import Tensor

from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.simulator import SimulatedTask, SimulatorStep


class Locomotion(SimulatedTask):
    """The observation begins with x and y."""

    trial_steps = 200
    tolerance = 1.0
    kinds = ("walker",)
    unit = 1.0  # the distance in meters that is a `separation` of 1

    @cached_property
    def goal(self) -> Array:  # type: ignore[override]
        return self.home

    @property
    def episode_start(self) -> Array:
        return self.get_reset_targets()[0]  # not `home`, which is already at the goal

    @abstractmethod
    def make_rest_states(self, xy: Array, heading: Array) -> Array:
        """Returns observations [N, D] at rest, at the positions `xy` [N, 2] with the yaw angles `heading` [N]."""

    def velocity(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the velocity along the world's x and y axes."""
        return obs[..., self._nq], obs[..., self._nq + 1]

    @cached_property
    def _nq(self) -> int:
        """The size of qpos. It equals that of qvel, or exceeds it by 1 if there is a free joint."""
        return (self.observation_size + 1) // 2

    def reward(self, step: SimulatorStep) -> Array:
        offset = step.after[:, :2] - self.goal[:2]
        distance = np.hypot(offset[:, 0], offset[:, 1])
        return 5 * np.exp(-(distance**2)) - distance - 300 * step.failed

    def separation(self, obs: Tensor, other: Tensor) -> Tensor:
        dx = obs[..., 0] - other[..., 0]
        dy = obs[..., 1] - other[..., 1]
        return (dx.square() + dy.square()).sqrt()

    def goal_state(self, obs: Tensor) -> Tensor:
        return obs[..., :2] / (3 * self.unit)

    def make_states_near_goal(self, offsets: Array, heading: Array) -> Array:
        """Returns rest states at `offsets` [N, 2] from the goal, which are in multiples of `unit`."""
        return self.make_rest_states(self.goal[:2] + self.unit * offsets, heading)

    def get_reset_targets(self) -> Array:
        return self.make_states_near_goal(np.array([[4, 0], [-2, 3.5], [-2, -3.5]]), np.zeros(3))

    def goal_examples(self, count: int, rng: np.random.Generator) -> Array:
        offsets = rng.uniform(-0.3, 0.3, (count, 2))
        heading = rng.uniform(-np.pi, np.pi, count)
        return self.make_states_near_goal(offsets, heading)

    def draw_starts(self, count: int, rng: np.random.Generator) -> Array:
        radius = rng.uniform(2, 6, (count, 1))
        bearing, heading = rng.uniform(-np.pi, np.pi, (2, count))
        offsets = radius * np.stack([np.cos(bearing), np.sin(bearing)], axis=1)
        return self.make_states_near_goal(offsets, heading)

    def get_skill_eval_states(self) -> Array:
        return self.make_states_near_goal(np.array([[0, 0], [3, -2], [-4, 1]]), np.array([0, 2.1, -1.3]))


def rotate_inverse(x: Tensor, y: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the vector (x, y) in a frame that is rotated by the angle with the given `cos` and `sin`."""
    return cos * x + sin * y, cos * y - sin * x


def log_scale_vector(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Returns (x, y) rescaled to a norm of log(1 + norm), since a reset-free robot's distance is unbounded."""
    norm = (x * x + y * y + 1e-6).sqrt()
    scale = norm.log1p() / norm
    return scale * x, scale * y
