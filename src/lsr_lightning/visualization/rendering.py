"""Creates envs that render images, and draws on those images."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from lsr_lightning.errors import InputError
from lsr_lightning.tasks.contract import Array, Task, World
from lsr_lightning.tasks.gymnasium.task import GymTask
from lsr_lightning.tasks.mujoco.camera import Camera, create_gl_context, select_gl_backend
from lsr_lightning.tasks.mujoco.locomotion import Locomotion
from lsr_lightning.tasks.mujoco.simulator import MujocoSimulator

_DEFAULT_FPS = 20


class Renderer(NamedTuple):
    world: World
    step_seconds: float  # of simulated time
    render: Callable[[int], Array]  # maps an env index to an image [height, width, 3]


@contextmanager
def open_renderer(task: Task, initial_states: Array, width: int) -> Iterator[Renderer]:
    """Yields envs that are reset to `initial_states` [N, D], and whose images are `width` pixels wide."""
    num_envs = len(initial_states)
    if isinstance(task, GymTask):
        context = _open_gym_renderer(task, num_envs, width)
    else:
        context = _open_mujoco_renderer(task, num_envs, width)
    with context as renderer:
        renderer.world.seed(0)
        renderer.world.place(np.arange(num_envs), initial_states)
        yield renderer


def add_caption(pixels: Array, text: str, color: Array) -> Array:
    """Returns `pixels` with `text` on a bar at the top. `color` is RGB or RGBA in [0, 1]."""
    image = Image.fromarray(pixels)
    font_size = 10 + image.width // 48
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, image.width, font_size * 1.4), fill=tuple(int(255 * value) for value in color[:3]))
    draw.text((5, 1), text, fill="white", font_size=font_size)
    return np.asarray(image)


def tile_images(images: list[Array], column_count: int) -> Array:
    """Arranges `images` of equal shape in rows, and pads the last row with black."""
    padding_count = -len(images) % column_count
    tiles = images + [np.zeros_like(images[0])] * padding_count
    rows = [np.hstack(tiles[index : index + column_count]) for index in range(0, len(tiles), column_count)]
    return np.vstack(rows)


@contextmanager
def _open_gym_renderer(task: GymTask, num_envs: int, width: int) -> Iterator[Renderer]:
    select_gl_backend()  # before any worker process starts
    with closing(task.world(num_envs, render_mode="rgb_array")) as world:
        (metadata,) = world.call_envs("get_metadata", [0])
        if metadata["backend"] == "mujoco" or "depth_array" in metadata.get("render_modes", ()):
            create_gl_context(width).free()  # raises `InputError` if OpenGL is unavailable

        def render(env_index: int) -> Array:
            (pixels,) = world.call_envs("render", [env_index])
            if np.ndim(pixels) != 3:
                raise InputError(f"{task.label} returns no image from render with render_mode='rgb_array'")
            image = Image.fromarray(pixels)
            height = round(width * image.height / image.width / 2) * 2  # the MP4 encoder requires an even size
            return np.asarray(image.resize((width, height)))

        yield Renderer(world, 1 / (metadata.get("render_fps") or _DEFAULT_FPS), render)


@contextmanager
def _open_mujoco_renderer(task: Task, num_envs: int, width: int) -> Iterator[Renderer]:
    with closing(task.world(num_envs)) as world:
        if not isinstance(world, MujocoSimulator):
            raise InputError("`lsr video` requires a MuJoCo task, or a Gymnasium env that renders")
        with closing(Camera(world, width)) as camera:

            def render(env_index: int) -> Array:
                if isinstance(task, Locomotion) and task.has_goal:
                    return camera.render(env_index, task.goal[None, :2], task.unit)
                return camera.render(env_index)

            yield Renderer(world, world.period, render)
