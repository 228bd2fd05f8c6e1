"""Offscreen rendering of a MuJoCo simulator. No other module of the package needs OpenGL."""

import os
import sys
from importlib import import_module
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from lsr_lightning.errors import InputError
from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.locomotion import Locomotion
from lsr_lightning.tasks.mujoco.simulator import MujocoSimulator

_MAX_SCENE_GEOMS = 10_000
_GOAL_RGBA = np.array([0.1, 0.9, 0.2, 0.6])


def select_gl_backend() -> str | None:
    """Returns MUJOCO_GL, after defaulting it to EGL on headless Linux. EGL renders on the GPU or in software."""
    is_headless = sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    if is_headless:
        os.environ.setdefault("MUJOCO_GL", "egl")  # Gymnasium's envs read it too
    return os.environ.get("MUJOCO_GL")


def create_gl_context(size: int) -> Any:
    """Returns a current OpenGL context of `size` × `size` pixels."""
    backend = select_gl_backend()
    # `mujoco.GLContext` is bound to a backend at import, which may precede `select_gl_backend`.
    module_name = f"mujoco.{backend}" if backend in ("egl", "osmesa") else "mujoco"
    try:
        context = import_module(module_name).GLContext(size, size)
        context.make_current()
    except Exception as error:
        raise InputError(
            f"video requires OpenGL, which failed to initialize ({type(error).__name__}, with "
            f"MUJOCO_GL={backend or ''}). On Debian or Ubuntu: apt install libegl1 libgl1 libgl1-mesa-dri"
        ) from None
    return context


class Camera:
    """Renders `size` × `size` images. Tracks the robot of a `Locomotion` task, or else shows the whole scene."""

    def __init__(self, simulator: MujocoSimulator, size: int) -> None:
        self.gl_context = create_gl_context(size)
        self.simulator = simulator
        self.size = size

        self.model = simulator.batch.model.__copy__()
        self.model.vis.global_.offwidth = size
        self.model.vis.global_.offheight = size
        self.model.vis.quality.offsamples = 0
        _make_planes_infinite(self.model)
        self.data = mujoco.MjData(self.model)

        self.options = mujoco.MjvOption()
        moving_groups = self.model.geom_group[self.model.body_weldid[self.model.geom_bodyid] > 0].clip(0, 5)
        if not self.options.geomgroup[moving_groups].any():  # a robot without visual geoms
            self.options.geomgroup[moving_groups] = 1
        self.scene = mujoco.MjvScene(self.model, _MAX_SCENE_GEOMS)
        # Shadows and reflections take most of the time of software rendering.
        self.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW.value] = 0
        self.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION.value] = 0
        self.render_context = mujoco.MjrContext(self.model, mujoco.mjtFontScale.mjFONTSCALE_100.value)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.render_context)

        self.view = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(self.model, self.view)
        self.is_tracking = isinstance(simulator.task, Locomotion)
        if self.is_tracking:
            self.view.distance = max(2.0, 5 * self._compute_robot_radius())
            self.view.azimuth = 90
            self.view.elevation = -30

    def render(self, env_index: int, goals: Array | None = None, goal_radius: float = 0.0) -> Array:
        """Returns an RGB image [size, size, 3] of one env, with a disc on the floor at each xy of `goals` [G, 2]."""
        self.gl_context.make_current()
        for field in ("qpos", "mocap_pos", "mocap_quat"):
            getattr(self.data, field)[:] = self.simulator.batch.bind(field)[env_index]
        mujoco.mj_fwdKinematics(self.model, self.data)
        if self.is_tracking:
            self.view.lookat[:] = [*self.simulator.observe()[env_index, :2], 0]

        categories = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(self.model, self.data, self.options, None, self.view, categories, self.scene)
        if goals is not None:
            for x, y in goals:
                self._add_goal_marker(mujoco.mjtGeom.mjGEOM_CYLINDER, [goal_radius, 0.01, 0], [x, y, 0])
        positions, radius = self.simulator.task.get_goal_markers(self.simulator.batch, env_index)
        for position in positions:
            self._add_goal_marker(mujoco.mjtGeom.mjGEOM_SPHERE, [radius] * 3, position)

        image = np.empty((self.size, self.size, 3), np.uint8)
        viewport = mujoco.MjrRect(0, 0, self.size, self.size)
        mujoco.mjr_render(viewport, self.scene, self.render_context)
        mujoco.mjr_readPixels(image, None, viewport, self.render_context)
        return image[::-1].copy()  # OpenGL's first row is the bottom one

    def close(self) -> None:
        self.gl_context.make_current()
        self.render_context.free()
        self.gl_context.free()

    def _compute_robot_radius(self) -> float:
        """Returns the radius of a sphere that bounds the moving geoms in the default pose."""
        mujoco.mj_kinematics(self.model, self.data)
        is_moving = self.model.body_weldid[self.model.geom_bodyid] > 0
        positions = self.data.geom_xpos[is_moving]
        distances = np.linalg.norm(positions - positions.mean(0), axis=1)
        return float((distances + self.model.geom_rbound[is_moving]).max())

    def _add_goal_marker(self, shape: mujoco.mjtGeom, size: ArrayLike, position: ArrayLike) -> None:
        geom = self.scene.geoms[self.scene.ngeom]
        mujoco.mjv_initGeom(geom, shape, np.asarray(size), np.asarray(position), np.eye(3).ravel(), _GOAL_RGBA)
        self.scene.ngeom += 1


def _make_planes_infinite(model: mujoco.MjModel) -> None:
    """A plane is infinite for collisions but is rendered only to its `size`, which a reset-free robot walks past."""
    for geom_index in np.flatnonzero(model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE):
        material_index = model.geom_matid[geom_index]
        size = model.geom_size[geom_index, :2]
        if material_index >= 0 and size.all() and not model.mat_texuniform[material_index]:
            # Keep the texture's scale: convert repeats per plane to repeats per unit length.
            model.mat_texuniform[material_index] = 1
            model.mat_texrepeat[material_index] = model.mat_texrepeat[material_index] / size
        size[:] = 0
