"""Finds what a walker stands on and with, and senses its contacts with the ground."""

from typing import NamedTuple

import mujoco
import numpy as np

from lsr_lightning.errors import InputError, make_unknown_name_error
from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.model import make_rest_data

_MAX_GROUND_DISTANCE = 10.0  # meters
_FOOT_CLEARANCE = 0.1  # the most by which a foot is above the lowest one, as a fraction of the standing height
_SENSOR_PREFIX = "lsr_contact_"


class Stance(NamedTuple):
    """The robot of free joint 0, in its home pose."""

    feet: list[int]  # geom indices
    ground_body: int
    ground_z: float
    height: float  # of the base above `ground_z`, when the feet touch the ground


def find_stance(model: mujoco.MjModel, keyframe: int, foot_names: list[str]) -> Stance | None:
    """Returns None if the robot collides with no static geom. Without `foot_names`, each limb's lowest geom is one."""
    data = make_rest_data(model, keyframe)
    is_robot = model.body_rootid[model.geom_bodyid] == model.jnt_bodyid[0]
    is_static = model.body_weldid[model.geom_bodyid] == 0
    explicit_pairs = [{*pair} for pair in zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True)]
    gaps = sorted(
        (mujoco.mj_geomDistance(model, data, geom, ground, _MAX_GROUND_DISTANCE, None), geom, ground)
        for geom in np.flatnonzero(is_robot).tolist()
        for ground in np.flatnonzero(is_static).tolist()
        if _have_matching_masks(model, geom, ground) or {geom, ground} in explicit_pairs
    )
    if not gaps:
        return None
    min_gap, lowest_geom, ground = gaps[0]
    closest_points = np.zeros(6)
    mujoco.mj_geomDistance(model, data, lowest_geom, ground, _MAX_GROUND_DISTANCE, closest_points)
    ground_z = round(float(closest_points[5]), 9)
    height = float(data.qpos[2]) - max(0, min_gap) - ground_z

    feet = [find_index(model, mujoco.mjtObj.mjOBJ_GEOM, name, "geom in feet") for name in foot_names]
    if not is_robot[feet].all():
        raise InputError(f"feet must be geoms of the robot, but {foot_names[is_robot[feet].argmin()]} is not")
    if not feet:
        lowest_by_link: dict[int, int] = {}
        for gap, geom, _ in gaps:
            if gap <= min_gap + _FOOT_CLEARANCE * abs(height):
                lowest_by_link.setdefault(model.body_weldid[model.geom_bodyid[geom]], geom)
        feet = sorted(lowest_by_link.values())
    return Stance(feet, int(model.geom_bodyid[ground]), ground_z, height)


def compute_long_axis(foot_xy: Array) -> Array:
    """Returns the unit vector [2] along the longest extent of the feet at `foot_xy` [feet, 2]."""
    _, _, principal_axes = np.linalg.svd(foot_xy - foot_xy.mean(0))
    return principal_axes[0]


def find_index(model: mujoco.MjModel, object_type: mujoco.mjtObj, name: str, description: str) -> int:
    """Returns the index of the body or geom `name`, or raises an `InputError` that calls it `description`."""
    index = mujoco.mj_name2id(model, object_type, name)
    if index < 0:
        count = model.ngeom if object_type == mujoco.mjtObj.mjOBJ_GEOM else model.nbody
        names = (mujoco.mj_id2name(model, object_type, other) for other in range(count))
        raise make_unknown_name_error(description, name, filter(None, names))
    return index


class GroundContactSensors:
    """Counts the ground contacts of the whole robot, of its feet and of `fall_bodies`. Sensors change no dynamics."""

    def __init__(self, model: mujoco.MjModel, stance: Stance, fall_bodies: list[str]) -> None:
        self.stance = stance
        self.base_body = int(model.jnt_bodyid[0])
        body_type = mujoco.mjtObj.mjOBJ_BODY
        self.fall_bodies = [find_index(model, body_type, name, "body in fall.contacts") for name in fall_bodies]
        if set(self.fall_bodies) & set(model.geom_bodyid[stance.feet]):
            raise InputError("fall.contacts names a body with a foot, so the robot would fall by standing")
        self.total_index = model.nsensordata
        self.foot_slice = slice(self.total_index + 1, self.total_index + 1 + len(stance.feet))

    def add_to_spec(self, spec: mujoco.MjSpec) -> None:
        bodies = spec.bodies
        geoms = spec.geoms
        targets = [(mujoco.mjtObj.mjOBJ_XBODY, bodies[self.base_body])]
        targets += [(mujoco.mjtObj.mjOBJ_GEOM, geoms[index]) for index in self.stance.feet]
        targets += [(mujoco.mjtObj.mjOBJ_BODY, bodies[index]) for index in self.fall_bodies]
        ground = bodies[self.stance.ground_body]
        ground.name = ground.name or f"{_SENSOR_PREFIX}ground"
        for index, (object_type, element) in enumerate(targets):
            element.name = element.name or f"{_SENSOR_PREFIX}{index}"
            spec.add_sensor(
                type=mujoco.mjtSensor.mjSENS_CONTACT,
                objtype=object_type,
                objname=element.name,
                reftype=mujoco.mjtObj.mjOBJ_BODY,
                refname=ground.name,
                intprm=[1 << mujoco.mjtConDataField.mjCONDATA_FOUND.value, 0, 1],  # one slot, with no reduction
            )

    def has_body_contact(self, sensordata: Array) -> Array:
        """Returns whether a part other than a foot touches the ground, [N]."""
        return sensordata[:, self.total_index] > sensordata[:, self.foot_slice].sum(1)

    def has_fall_contact(self, sensordata: Array) -> Array:
        """Returns whether any of `fall_bodies` touches the ground, [N]."""
        return sensordata[:, self.foot_slice.stop :].sum(1) > 0


def _have_matching_masks(model: mujoco.MjModel, first: int, second: int) -> bool:
    contype = model.geom_contype
    conaffinity = model.geom_conaffinity
    return bool(contype[first] & conaffinity[second] or contype[second] & conaffinity[first])
