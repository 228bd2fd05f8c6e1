"""EARL's door (Sharma et al., 2022): a Sawyer arm closes a door, in the scene of the `metaworld` package."""

from importlib.util import find_spec
from pathlib import Path

import mujoco
import numpy as np
from mujoco.batch import Batch

from lsr_lightning.errors import InputError
from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.goal_task import SparseGoalTask
from lsr_lightning.tasks.mujoco.log import disable_log_file

_SCENE_PATH = "assets/sawyer_xyz/sawyer_door_pull.xml"
_HANDLE_GOAL = [0.29072163, 0.74286009, 0.10003595]
_GOAL = np.array([*_HANDLE_GOAL, 1, *_HANDLE_GOAL])
_INITIAL_HAND_TARGET = [0, 0.4, 0.2]
_HAND_TARGET_RANGE = np.array([[-0.5, 0.4, 0.05], [0.5, 1, 0.5]])
_INITIAL_ANGLE_RANGE = (-np.pi / 3, -np.pi / 3 + np.pi / 20)
_MAX_MOVE = 0.01
_MAX_FINGER_DISTANCE = 0.1
_SETTLING_STEPS = 50
# As in Meta-World: no offset from the target, an inverted quaternion, and a torque scale of 5.
_WELD_DATA = [0, 0, 0, 0, 0, 0, -1, 0, 0, 0, 5]


class Door(SparseGoalTask):
    """The observation is the hand's xyz, the fingers' opening and the handle's xyz, then the goals of these seven.

    The action moves the hand's target by up to 1 cm along each axis, and closes the fingers. Only the handle's
    position counts toward success.
    """

    goal = np.tile(_GOAL, 2)
    goal_radius = 0.02
    action_size = 4
    substeps = 5
    trial_steps = 300
    keyframe = 0
    output_fields = ("xpos",)
    observes_positions = True
    axis_labels = ("handle x (m)", "handle y (m)")

    def __init__(self) -> None:
        self.scene = _load_scene()
        model = self.scene.compile()
        data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, data)
        self.angle_index = model.joint("doorjoint").qposadr[0]
        self.body_indices = [model.body(name).id for name in ("hand", "rightclaw", "leftclaw")]
        self.hinge = data.joint("doorjoint").xanchor.copy()
        self.closed_handle = data.geom("handle").xpos - self.hinge

        data.mocap_pos[0] = _INITIAL_HAND_TARGET
        data.mocap_quat[0] = [1, 0, 1, 0]
        data.ctrl = [-1, 1]
        mujoco.mj_step(model, data, _SETTLING_STEPS * self.substeps)
        mujoco.mj_kinematics(model, data)
        self.scene.add_key(qpos=data.qpos, qvel=data.qvel, mpos=data.mocap_pos[0], mquat=data.mocap_quat[0])
        self.initial_bodies = data.xpos[None, self.body_indices]
        self.home = self._make_observations(self.initial_bodies, np.array(_INITIAL_ANGLE_RANGE[:1]))[0]

        self.create_goal_space(achieved_slice=slice(4, 7), desired_slice=slice(11, 14))
        self.create_normalizers(self.observation_size - self.goal_space.size, min_std=0.01)

    def spec(self) -> mujoco.MjSpec:
        return self.scene.copy()

    def read(self, batch: Batch) -> Array:
        return self._make_observations(batch.bind("xpos")[:, self.body_indices], batch.qpos[:, self.angle_index])

    def write(self, batch: Batch, env_indices: Array, obs: Array) -> None:
        """Sets the door's angle from the handle's position. The arm always starts in the keyframe's pose."""
        handle = obs[:, 4:7] - self.hinge
        batch.qpos[env_indices, self.angle_index] = np.angle(_to_complex(handle) / _to_complex(self.closed_handle))

    def control(self, batch: Batch, action: Array) -> None:
        batch.mocap_pos[:, 0] = (batch.mocap_pos[:, 0] + _MAX_MOVE * action[:, :3]).clip(*_HAND_TARGET_RANGE)
        batch.ctrl[:] = action[:, 3:] * [1, -1]

    def draw_starts(self, count: int, rng: np.random.Generator) -> Array:
        return self._make_observations(self.initial_bodies.repeat(count, 0), rng.uniform(*_INITIAL_ANGLE_RANGE, count))

    def compute_scripted_action(self, obs: Array) -> Array:
        """Moves the hand along an arc about the hinge, which sweeps the door shut from its outer side."""
        hand = _to_complex(obs[:, :3] - self.hinge)
        door_angle = np.angle(_to_complex(obs[:, 4:7] - self.hinge) / _to_complex(self.closed_handle))
        is_behind_door = np.angle(hand) < door_angle - 0.1
        is_lowered = obs[:, 2] < 0.17
        target = 0.3 * np.exp(1j * (door_angle + np.where(is_behind_door & is_lowered, 0.1, -0.35)))
        height = np.where(is_behind_door, 0.12, 0.4)
        offset = np.stack([(target - hand).real, (target - hand).imag, height - obs[:, 2]], axis=1)
        return np.concatenate([(25 * offset).clip(-1, 1), np.ones((len(obs), 1))], axis=1)

    def _make_observations(self, body_positions: Array, angle: Array) -> Array:
        """Takes the positions [N, 3, 3] of the hand and its two fingers, and the door's `angle` [N]."""
        hand, right_finger, left_finger = body_positions.transpose(1, 0, 2)
        opening = (np.linalg.norm(right_finger - left_finger, axis=1) / _MAX_FINGER_DISTANCE).clip(0, 1)
        handle = _to_complex(self.closed_handle) * np.exp(1j * angle)
        handle = self.hinge + np.column_stack([handle.real, handle.imag, np.full(len(angle), self.closed_handle[2])])
        return np.column_stack([hand, opening, handle, np.tile(_GOAL, (len(angle), 1))])


def _to_complex(position: Array) -> Array:
    """Maps positions [..., 3] to x + iy [...]."""
    return position[..., 0] + 1j * position[..., 1]


def _load_scene() -> mujoco.MjSpec:
    """Returns Meta-World's scene with EARL's changes. The package pins an older MuJoCo, so it is not imported."""
    package = find_spec("metaworld")
    if not (package and package.origin):
        raise InputError("task=door reads its scene from the metaworld package: pip install --no-deps metaworld==3.1.2")
    disable_log_file()
    spec = mujoco.MjSpec.from_file(str(Path(package.origin).parent / _SCENE_PATH))
    spec.body("door").pos = [0.1, 0.95, 0.1]
    spec.joint("doorjoint").range = [-1.4, 0]
    for geom in spec.body("door_link").geoms:
        geom.density = 50
    spec.site("goal").pos = _HANDLE_GOAL
    spec.equalities[0].data[: len(_WELD_DATA)] = _WELD_DATA
    spec.stat.center = [0.1, 0.65, 0.15]  # these three place the camera of a video
    spec.stat.extent = 0.8
    spec.visual.global_.azimuth = 150
    return spec
