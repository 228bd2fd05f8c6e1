"""Navigation courses for a `Locomotion` task: goals to reach in order, and walls."""

from itertools import groupby

import mujoco
import numpy as np

from lsr_lightning.config.schema import CourseConfig
from lsr_lightning.errors import InputError
from lsr_lightning.tasks.contract import Array, World
from lsr_lightning.tasks.mujoco.locomotion import Locomotion

EPISODE_STEPS = 4500
_START_NOISE = 0.1  # meters
_WALL_HEIGHT = 2.0  # meters
_ALL_CONTACT_BITS = 2**31 - 1


class NavigationTask:
    """The geometry of a course. Methods take positions `xy` [..., 2], and the index [...] of each env's next goal.

    A `goal_index` of `len(goals)` means that all goals have been reached.
    """

    def __init__(self, config: CourseConfig) -> None:
        self.goals = np.array(config.goals)
        self.radius = config.radius
        self.route = np.array(config.route or config.goals)
        self.layout = config.layout
        self.cell_size = config.cell

        walls = self.get_wall_boxes()
        for goal in config.goals:
            is_inside_wall = (np.abs(goal - walls[:, :2]) < walls[:, 2:]).all(1)
            if is_inside_wall.any():
                raise InputError(f"course.goals: {goal} is inside a wall; `S` is at [0, 0], and rows go toward +y")

    def get_wall_boxes(self) -> Array:
        """Returns [N, 4]: the center x and y and the half-sizes of each horizontal run of wall cells, in meters."""
        if not self.layout:
            return np.empty((0, 4))
        start_row, start_column = divmod("".join(self.layout).index("S"), len(self.layout[0]))
        boxes = []
        for row, cells in enumerate(self.layout):
            for symbol, group in groupby(range(len(cells)), key=cells.__getitem__):
                if symbol == "#":
                    columns = list(group)
                    boxes.append([np.mean(columns) - start_column, row - start_row, len(columns) / 2, 0.5])
        return self.cell_size * np.array(boxes).reshape(-1, 4)

    def world(self, task: Locomotion, num_envs: int, threads: int, exact: bool = True) -> World:
        """Returns a simulator of the model of `task`, with the course's walls added."""
        spec = task.spec()
        if self.layout:
            _enable_wall_contacts(spec)
            self._add_walls(spec)
        return task.make_simulator(spec, num_envs, threads, exact)

    def draw_starts(self, task: Locomotion, count: int, rng: np.random.Generator) -> Array:
        xy = rng.uniform(-_START_NOISE, _START_NOISE, (count, 2))
        return task.make_rest_states(xy, np.zeros(count))

    def distance(self, xy: Array, goal_index: Array) -> Array:
        """Returns the distance to the next goal, or to the last one if all have been reached."""
        goal_xy = self.goals[np.minimum(goal_index, len(self.goals) - 1)]
        return np.linalg.norm(goal_xy - xy, axis=-1)

    def update_goal_index(self, xy: Array, goal_index: Array) -> Array:
        """Returns `goal_index`, incremented where `xy` is within `radius` of that goal."""
        is_reached = self.distance(xy, goal_index) <= self.radius
        return np.minimum(goal_index + is_reached, len(self.goals))

    def compute_remaining_distance(self, xy: Array, goal_index: Array) -> Array:
        """Returns the length of the straight-line path from `xy` through the remaining goals, ignoring walls."""
        segment_lengths = np.linalg.norm(np.diff(self.goals, axis=0), axis=1)
        length_after_goal = np.array([segment_lengths[index:].sum() for index in range(len(self.goals) + 1)])
        remaining_distance = self.distance(xy, goal_index) + length_after_goal[goal_index]
        is_unfinished = goal_index < len(self.goals)
        return remaining_distance * is_unfinished

    def _add_walls(self, spec: mujoco.MjSpec) -> None:
        body = spec.worldbody.add_body()  # not the world body, which the model may exclude from contacts
        for x, y, half_x, half_y in self.get_wall_boxes():
            body.add_geom(
                type=mujoco.mjtGeom.mjGEOM_BOX,
                pos=[x, y, _WALL_HEIGHT / 2],
                size=[half_x, half_y, _WALL_HEIGHT / 2],
                contype=_ALL_CONTACT_BITS,
                conaffinity=_ALL_CONTACT_BITS,
            )


def _enable_wall_contacts(spec: mujoco.MjSpec) -> None:
    """Gives the geoms that collide only through explicit pairs a `contype` bit that matches only the walls.

    If no moving geom collides at all, every moving geom gets that bit.
    """
    model = spec.compile()
    if model.opt.disableflags & (mujoco.mjtDisableBit.mjDSBL_CONTACT | mujoco.mjtDisableBit.mjDSBL_CONSTRAINT):
        raise InputError("the model disables contacts or constraints, so it cannot collide with the course's walls")
    has_mask = (model.geom_contype | model.geom_conaffinity) != 0
    is_paired = np.isin(np.arange(model.ngeom), [model.pair_geom1, model.pair_geom2])
    is_moving = model.body_weldid[model.geom_bodyid] > 0
    has_contacts = (is_moving & (has_mask | is_paired)).any()
    used_bits = int(np.bitwise_or.reduce(model.geom_conaffinity))
    unused_bit = next((1 << bit for bit in range(31) if not used_bits & (1 << bit)), 1 << 30)
    for geom in spec.geoms:
        if is_moving[geom.id] and not has_mask[geom.id] and (is_paired[geom.id] or not has_contacts):
            geom.contype = unused_bit
