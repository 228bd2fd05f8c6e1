"""PD control of joint targets, as legged robots have it, with defaults that are selected from the model."""

import math
from dataclasses import replace
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch
from scipy.optimize import least_squares

from lsr_lightning.errors import InputError
from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.mujoco.model import HINGE, make_rest_data
from lsr_lightning.tasks.mujoco.robot_options import CONTROL_LISTS, ControlOptions
from lsr_lightning.tasks.mujoco.stance import Stance, compute_long_axis

_DAMPING_TIME = 0.015  # kd / kp, in seconds
_SCALES = (0.7, 0.5, 0.4, 0.3, 0.2, 0.1)  # radians
_ROLL_JOINT_SCALE = 0.6  # relative to other joints, since the stance is narrowest across the body
_MAX_FALL_RATE = 0.5  # per second of uniformly random actions
_TRIAL_ENV_COUNT = 16
_TRIAL_SECONDS = 4.0
_TRAINING_TIMESTEP = 0.004
_SETTLING_SECONDS = 2.0
_CROUCH_DEPTH = 0.75  # as a fraction of the standing height
_MAX_SAG = 0.2  # radians


def supports_joint_control(model: mujoco.MjModel) -> bool:
    """Returns whether each actuator is a stateless motor or position servo on a limited hinge of its own."""
    if model.na or len(model.actuator_trntype) != model.nu:
        return False
    if (model.actuator_trntype != mujoco.mjtTrn.mjTRN_JOINT).any():
        return False
    joints = model.actuator_trnid[:, 0]
    gain = model.actuator_gainprm[:, 0]
    is_motor = model.actuator_biastype == mujoco.mjtBias.mjBIAS_NONE
    is_supported = (
        (model.jnt_type[joints] == HINGE)
        & model.jnt_limited[joints].astype(bool)
        & (model.actuator_gaintype == mujoco.mjtGain.mjGAIN_FIXED)
        & (model.actuator_plugin < 0)
        & (gain * model.actuator_gear[:, 0] != 0)
        & ((is_motor & model.actuator_ctrllimited.astype(bool)) | _is_servo(model))
    )
    return bool(is_supported.all()) and len(set(joints)) == model.nu


def get_joint_qpos_indices(model: mujoco.MjModel) -> Array:
    """Returns the index into qpos [A] of each actuator's joint."""
    return model.jnt_qposadr[model.actuator_trnid[:, 0]]


def compute_force_limits(model: mujoco.MjModel) -> Array:
    """Returns the range [A, 2] of each actuator's force, which is infinite if nothing limits it."""
    limits = np.where(model.actuator_forcelimited[:, None], model.actuator_forcerange, [-np.inf, np.inf])
    if len(limits) != model.nu:  # an actuator has several controls
        return limits
    is_motor = (model.actuator_biastype == mujoco.mjtBias.mjBIAS_NONE) & model.actuator_ctrllimited.astype(bool)
    is_motor &= model.actuator_gaintype == mujoco.mjtGain.mjGAIN_FIXED
    motor_limits = np.sort(model.actuator_ctrlrange * model.actuator_gainprm[:, :1]).clip(limits[:, :1], limits[:, 1:])
    limits = np.where(is_motor[:, None], motor_limits, limits)
    gear = model.actuator_gear[:, :1]
    for index in np.flatnonzero((model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT) & (gear[:, 0] != 0)):
        joint_index = model.actuator_trnid[index, 0]
        if model.jnt_actfrclimited[joint_index]:
            limits[index] = limits[index].clip(*np.sort(model.jnt_actfrcrange[joint_index] / gear[index]))
    return limits


def compute_torque_limits(model: mujoco.MjModel) -> Array:
    """Returns the range [A, 2] of the torque that each actuator can apply to its joint."""
    return np.sort(compute_force_limits(model) * model.actuator_gear[:, :1])


def compute_target_limits(model: mujoco.MjModel) -> Array:
    """Returns the lowest and the highest target [2, A]: the joint's range, within that of a servo's control."""
    limits = model.jnt_range[model.actuator_trnid[:, 0]]
    servo_limits = np.sort(model.actuator_ctrlrange / model.actuator_gear[:, :1])
    is_limited_servo = _is_servo(model) & model.actuator_ctrllimited.astype(bool)
    return np.where(is_limited_servo[:, None], limits.clip(servo_limits[:, :1], servo_limits[:, 1:]), limits).T


def compute_target_range(model: mujoco.MjModel, control: ControlOptions) -> Array:
    """Returns the bounds [2, A] of the targets within `control.scale` of `control.center`."""
    low, high = compute_target_limits(model)
    center = np.clip(control.center, low, high)
    return np.stack([center - control.scale, center + control.scale]).clip(low, high)


def apply_joint_control(spec: mujoco.MjSpec, model: mujoco.MjModel, control: ControlOptions) -> None:
    """Makes each actuator of `spec` apply kp (ctrl - q) - kd q̇, within the limits of the unmodified `model`."""
    rows = zip(spec.actuators, control.kp, control.kd, compute_torque_limits(model), strict=True)
    for actuator, kp, kd, torque_limits in rows:
        actuator.gear[0] = 1
        actuator.gainprm[0] = kp
        actuator.biastype = mujoco.mjtBias.mjBIAS_AFFINE
        actuator.biasprm[:3] = [0, -kp, -kd]
        actuator.inheritrange = 0
        actuator.ctrllimited = mujoco.mjtLimited.mjLIMITED_FALSE
        if np.isfinite(torque_limits).all():
            actuator.forcelimited = mujoco.mjtLimited.mjLIMITED_TRUE
            actuator.forcerange = torque_limits


def simplify_legged_physics(spec: mujoco.MjSpec, period: float) -> None:
    """Loosens the solver's tolerance and, unless the model uses RK4, lengthens the timestep. It divides `period`."""
    option = spec.option
    if option.integrator != mujoco.mjtIntegrator.mjINT_RK4 and option.timestep < _TRAINING_TIMESTEP:
        option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        option.timestep = max(option.timestep, period / math.ceil(period / _TRAINING_TIMESTEP - 1e-9))
    option.tolerance = max(option.tolerance, 1e-5)


def select_control(
    spec: mujoco.MjSpec, keyframe: int, stance: Stance, period: float, requested: ControlOptions
) -> ControlOptions:
    """Completes `requested` with a value for each actuator. Modifies `spec`.

    A robot keeps its own servos and their whole range if random actions do not topple it. Otherwise kp is at most
    weight × standing height, the center compensates for gravity, and the scale is the largest at which they rarely do.
    """
    model = spec.compile()
    overrides = {
        key: _broadcast_to_actuators(values, model.nu, key)
        for key in CONTROL_LISTS
        if (values := getattr(requested, key))
    }
    if len(overrides) == len(CONTROL_LISTS):
        return replace(requested, **overrides)
    simplify_legged_physics(spec, period)

    def make_control(**defaults: Array) -> ControlOptions:
        values: dict[str, Any] = {key: value.round(4).tolist() for key, value in defaults.items()} | overrides
        return replace(requested, **values)

    def compile_model(control: ControlOptions) -> mujoco.MjModel:
        apply_joint_control(spec, model, control)
        return spec.compile()

    def is_stable(control: ControlOptions) -> bool:
        return _is_stable(compile_model(control), keyframe, compute_target_range(model, control), period)

    home = make_rest_data(model, keyframe).qpos[get_joint_qpos_indices(model)]
    is_servo = _is_servo(model)
    own_kp, own_kd = -model.actuator_biasprm[:, 1:3].T * model.actuator_gear[:, 0] ** 2 * is_servo
    if is_servo.all():
        control = make_control(kp=own_kp, kd=own_kd, center=home, scale=np.ptp(compute_target_limits(model), axis=0))
        if "scale" not in overrides and is_stable(control):
            return control

    weight = model.body_subtreemass[model.jnt_bodyid[0]] * np.linalg.norm(model.opt.gravity)
    kp = np.array(overrides.get("kp", np.minimum(np.where(is_servo, own_kp, np.inf), weight * stance.height)))
    kd = np.maximum(own_kd, _DAMPING_TIME * kp)
    center = _find_holding_targets(compile_model(make_control(kp=kp, kd=kd)), keyframe, home)
    relative_scale = np.where(_is_roll_joint(model, keyframe, stance), _ROLL_JOINT_SCALE, 1.0)
    for scale in _SCALES:
        control = make_control(kp=kp, kd=kd, center=center, scale=scale * relative_scale)
        if "scale" in overrides or is_stable(control):
            break
    return control


def find_crouch_pose(model: mujoco.MjModel, keyframe: int, stance: Stance) -> Array:
    """Returns the joint angles [A] that lift each foot straight up from the home pose, by inverse kinematics."""
    data = make_rest_data(model, keyframe)
    qpos_indices = get_joint_qpos_indices(model)
    foot_targets = data.geom_xpos[stance.feet] + [0, 0, _CROUCH_DEPTH * stance.height]
    low, high = compute_target_limits(model)
    home = data.qpos[qpos_indices].clip(low, high)

    def compute_residuals(angles: Array) -> Array:
        data.qpos[qpos_indices] = angles
        mujoco.mj_kinematics(model, data)
        foot_errors = (data.geom_xpos[stance.feet] - foot_targets) * [3, 3, 1] / stance.height
        return np.concatenate([foot_errors.ravel(), 0.01 * (angles - home)])

    return least_squares(compute_residuals, home, bounds=(low, high)).x


def _find_holding_targets(model: mujoco.MjModel, keyframe: int, home: Array) -> Array:
    """Returns the targets [A] that cancel most of the sag from the joint angles `home` [A] under gravity."""
    qpos_indices = get_joint_qpos_indices(model)
    targets = home.copy()
    for _ in range(2):
        data = make_rest_data(model, keyframe)
        data.ctrl = targets
        angles = []
        for _ in range(round(_SETTLING_SECONDS / model.opt.timestep)):
            mujoco.mj_step(model, data)
            angles.append(data.qpos[qpos_indices])
        mean_angles = np.mean(angles[len(angles) // 4 :], axis=0)  # a lightly damped robot still sways
        targets += (home - mean_angles).clip(-_MAX_SAG, _MAX_SAG)
    return targets


def _is_stable(model: mujoco.MjModel, keyframe: int, target_range: Array, period: float) -> bool:
    """Returns whether uniformly random targets tilt the robot past 60° less often than `_MAX_FALL_RATE`."""
    batch = Batch(model, _TRIAL_ENV_COUNT, 1)
    batch.reset(None, keyframe)
    base_rotation = batch.bind("xmat")[:, model.jnt_bodyid[0]]
    home_up = make_rest_data(model, keyframe).xmat[model.jnt_bodyid[0], 6:]
    rng = np.random.default_rng(0)
    remaining_fall_count = _MAX_FALL_RATE * _TRIAL_SECONDS * _TRIAL_ENV_COUNT
    for _ in range(round(_TRIAL_SECONDS / period)):
        batch.ctrl[:] = rng.uniform(target_range[0], target_range[1], batch.ctrl.shape)
        batch.step(None, round(period / model.opt.timestep))
        fallen_indices = np.flatnonzero(base_rotation.reshape(-1, 9)[:, 6:] @ home_up < 0.5)
        remaining_fall_count -= len(fallen_indices)
        if remaining_fall_count < 0:
            return False
        if len(fallen_indices):
            batch.reset(fallen_indices, keyframe)
    return True


def _is_servo(model: mujoco.MjModel) -> Array:
    bias = model.actuator_biasprm
    is_affine = model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE
    return is_affine & (bias[:, 0] == 0) & (bias[:, 1] == -model.actuator_gainprm[:, 0])


def _is_roll_joint(model: mujoco.MjModel, keyframe: int, stance: Stance) -> Array:
    """Returns whether each actuated joint's axis is along the longest extent of the feet, in the home pose."""
    data = make_rest_data(model, keyframe)
    long_axis = compute_long_axis(data.geom_xpos[stance.feet, :2])
    return np.abs(data.xaxis[model.actuator_trnid[:, 0], :2] @ long_axis) > 0.9


def _broadcast_to_actuators(values: list[float], actuator_count: int, key: str) -> Any:
    if len(values) not in (1, actuator_count):
        raise InputError(f"control.{key} has {len(values)} values; expected 1, or {actuator_count} for the actuators")
    if key != "center" and (min(values) < 0 or (min(values) == 0 and key != "kd")):
        raise InputError(f"control.{key} must be positive, not {min(values):g}")
    return np.broadcast_to(values, actuator_count).tolist()
