"""Completes a sampled joint configuration into a consistent simulator state."""

import mujoco
import numpy as np

from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.model import make_data

_MAX_ITERATIONS = 50
_TOLERANCE = 1e-9


def complete_state(model: mujoco.MjModel, keyframe: int, qpos: Array, sampled_dofs: list[int]) -> tuple[Array, Array]:
    """Returns `qpos` projected onto the equality constraints, and `act` with each servo's setpoint moved to match.

    Args:
        keyframe: The index of the home keyframe, or -1.
        qpos: The sampled positions, [nq].
        sampled_dofs: The degrees of freedom that were sampled. The projection moves them only if no others can move.
    """
    data = make_data(model, keyframe)
    home_length = data.actuator_length.copy()
    data.qpos[:] = qpos
    if model.neq:
        _project_onto_constraints(model, data, sampled_dofs)
    mujoco.mj_fwdPosition(model, data)

    # A servo's force is gain · act + bias · length, so its setpoint moves with its length.
    gain = model.actuator_gainprm[:, 0]
    bias = model.actuator_biasprm[:, 1]
    is_servo = (model.actuator_gaintype == mujoco.mjtGain.mjGAIN_FIXED) & (gain != 0) & (model.actuator_actnum > 0)
    is_servo &= model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE
    for actuator_index in np.flatnonzero(is_servo):
        act_index = model.actuator_actadr[actuator_index] + model.actuator_actnum[actuator_index] - 1
        output_index = model.actuator_outadr[actuator_index]
        length_change = data.actuator_length[output_index] - home_length[output_index]
        data.act[act_index] -= bias[actuator_index] / gain[actuator_index] * length_change
        if model.actuator_actlimited[actuator_index]:
            data.act[act_index] = data.act[act_index].clip(*model.actuator_actrange[actuator_index])
    return data.qpos.copy(), data.act.copy()


def _project_onto_constraints(model: mujoco.MjModel, data: mujoco.MjData, sampled_dofs: list[int]) -> None:
    """Updates `data.qpos` by weighted Gauss-Newton steps on the residuals of the equality constraints."""
    dof_weights = np.ones(model.nv)
    dof_weights[sampled_dofs] = 1e-3
    for _ in range(_MAX_ITERATIONS):
        mujoco.mj_fwdPosition(model, data)
        residual = data.efc_pos[: data.ne]
        if not data.ne or np.abs(residual).max() < _TOLERANCE:
            return
        jacobian = np.empty((data.nefc, model.nv))
        if mujoco.mj_isSparse(model):
            mujoco.mju_sparse2dense(jacobian, data.efc_J, data.efc_J_rownnz, data.efc_J_rowadr, data.efc_J_colind)
        else:
            jacobian[:] = data.efc_J[: jacobian.size].reshape(jacobian.shape)
        step = dof_weights * np.linalg.lstsq(jacobian[: data.ne] * dof_weights, -residual, rcond=1e-8)[0]
        step_size = 1 / max(1.0, 2 * np.abs(step).max())  # no coordinate moves by more than 0.5
        mujoco.mj_integratePos(model, data.qpos, step, step_size)
