"""Archives MJCF models, and inspects their structure."""

import ctypes
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import mujoco
import numpy as np

from lsr_lightning.errors import InputError
from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.log import disable_log_file

FREE = int(mujoco.mjtJoint.mjJNT_FREE)
BALL = int(mujoco.mjtJoint.mjJNT_BALL)
SLIDE = int(mujoco.mjtJoint.mjJNT_SLIDE)
HINGE = int(mujoco.mjtJoint.mjJNT_HINGE)

MAX_MODEL_BYTES = 256 << 20
_FREE_FALL_SECONDS = 3.0


def archive_model(path: Path) -> bytes:
    """Returns a zip archive of the model at `path`, with its included files and assets."""
    if not path.is_file():
        raise InputError(f"model: {path} does not exist")
    disable_log_file()
    with TemporaryDirectory() as directory, _use_full_xml_precision():
        archive = Path(directory, "model.mjz")
        try:
            spec = mujoco.MjSpec.from_file(str(path))
            spec.encode(str(archive), spec.compile())
        except (ValueError, mujoco.FatalError) as error:
            raise InputError(f"model: {path}: {' '.join(str(error).split())}") from None
        if archive.stat().st_size > MAX_MODEL_BYTES:
            raise InputError(f"model: {path} and its assets exceed the limit of {MAX_MODEL_BYTES >> 20} MiB")
        return archive.read_bytes()


def list_checksums(archive: bytes) -> list[tuple[str, int]]:
    """Returns the name and CRC of each file in `archive`, which unlike its bytes do not depend on timestamps."""
    with zipfile.ZipFile(io.BytesIO(archive)) as zip_file:
        return [(entry.filename, entry.CRC) for entry in zip_file.infolist()]


@contextmanager
def _use_full_xml_precision() -> Iterator[None]:
    """MuJoCo writes six digits by default, and its Python bindings do not wrap the setter."""
    directory = Path(mujoco.__file__).parent
    library_paths = [*directory.glob("libmujoco.*"), *directory.glob("mujoco.dll")]
    library = ctypes.CDLL(str(library_paths[0]))
    previous_precision = library._mjPRIVATE__get_xml_precision()
    library._mjPRIVATE__set_xml_precision(17)
    try:
        yield
    finally:
        library._mjPRIVATE__set_xml_precision(previous_precision)


def make_data(model: mujoco.MjModel, keyframe: int) -> mujoco.MjData:
    """Returns the state of `keyframe`, or the default state if it is -1, after `mj_forward`."""
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, keyframe)
    mujoco.mj_forward(model, data)
    return data


def make_rest_data(model: mujoco.MjModel, keyframe: int) -> mujoco.MjData:
    """`make_data` with each hinge moved into its range, which a model's default pose may violate."""
    data = make_data(model, keyframe)
    is_limited = (model.jnt_type == HINGE) & model.jnt_limited.astype(bool)
    indices = model.jnt_qposadr[is_limited]
    data.qpos[indices] = data.qpos[indices].clip(*model.jnt_range[is_limited].T)
    mujoco.mj_forward(model, data)
    return data


def find_root_joint(model: mujoco.MjModel) -> int | None:
    """Returns the index of the first free joint whose kinematic tree is actuated, or None for a fixed base."""
    actuated_trees = model.body_rootid[model.dof_bodyid[_get_actuated_dofs(model)]]
    joint_trees = model.body_rootid[model.jnt_bodyid]
    joint_indices = np.flatnonzero((model.jnt_type == FREE) & np.isin(joint_trees, actuated_trees))
    return int(joint_indices[0]) if len(joint_indices) else None


def has_flat_ground(model: mujoco.MjModel) -> bool:
    """Returns whether every static geom that collides is a horizontal plane, so that dynamics do not depend on xy."""
    is_obstacle = (model.body_treeid[model.geom_bodyid] < 0) & (model.geom_contype | model.geom_conaffinity > 0)
    is_floor = (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE) & (make_data(model, -1).geom_xmat[:, 8] > 1 - 1e-9)
    return bool(is_floor[is_obstacle].all())


def is_in_free_fall(model: mujoco.MjModel, keyframe: int) -> bool:
    """Returns whether the robot on free joint 0 falls freely: it has no support, and no actuator on its translation."""
    gravity = model.opt.gravity
    if not gravity.any() or (_get_actuated_dofs(model) < 3).any():
        return False
    data = make_data(model, keyframe)
    for step in range(1, round(_FREE_FALL_SECONDS / model.opt.timestep)):
        mujoco.mj_step(model, data)
        mujoco.mj_subtreeVel(model, data)
        # In free fall the center of mass moves at g·t, so speed / g is the elapsed time.
        speed_over_g = data.subtree_linvel[model.jnt_bodyid[0]] @ gravity / (gravity @ gravity)
        if speed_over_g < 0.5 * (step - 1) * model.opt.timestep:
            return False
    return True


def _get_actuated_dofs(model: mujoco.MjModel) -> Array:
    """Returns the column indices of the nonzero entries of the sparse actuator moment matrix."""
    data = make_data(model, -1)
    rows = zip(data.moment_rowadr, data.moment_rownnz, strict=True)
    return np.array([dof for start, count in rows for dof in data.moment_colind[start : start + count]], int)
