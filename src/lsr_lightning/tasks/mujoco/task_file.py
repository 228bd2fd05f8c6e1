"""Loads and validates a task file, and the MJCF model that it refers to."""

import hashlib
import io
from dataclasses import asdict, astuple, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import mujoco

from lsr_lightning.config.compose import config_from_dict
from lsr_lightning.config.fields import config_field
from lsr_lightning.config.yaml_io import load_yaml
from lsr_lightning.errors import InputError, make_unknown_name_error, prefix_errors, require_extra
from lsr_lightning.tasks.mujoco.joint_control import supports_joint_control
from lsr_lightning.tasks.mujoco.model import (
    HINGE,
    archive_model,
    find_root_joint,
    has_flat_ground,
    is_in_free_fall,
    list_checksums,
    make_data,
)
from lsr_lightning.tasks.mujoco.regions import Ranges, Region, list_names, parse_ranges
from lsr_lightning.tasks.mujoco.robot_options import CONTROL_LISTS, FallOptions, HardwareOptions, RobotOptions
from lsr_lightning.tasks.mujoco.stance import Stance, find_stance
from lsr_lightning.utils.files import expand_user_path

# Added to a `reward` section that has none of `_GOAL_TERMS`, but only costs.
_DEFAULT_GOAL_WEIGHTS = {"progress": 20.0, "distance": 1.0, "near": 1.0}
_GOAL_TERMS = {"function", *_DEFAULT_GOAL_WEIGHTS}
_REGION_KEYS = ("goal", "start", "workspace")
_DEFAULT_CONTROL_PERIOD = 0.05  # seconds
_WALKER_TRIAL_SECONDS = 10.0
_LEGGED_BODY_CONTACT_COST = 1.5
_LEGGED_ACTION_RATE_COST = 0.2  # without it, the learned gait is a vibration at half of the control rate
_MENAGERIE_PREFIX = "menagerie:"

# Checkpoints store the fields of these three dataclasses, and `compute_digest` hashes the repr of the first two.


@dataclass(kw_only=True)
class RewardWeights:
    """The `reward` section of a task file. d is the distance to the goal."""

    progress: float = config_field("Weight of the decrease in d.", 0.0)
    distance: float = config_field("Weight of -d.", 0.0)
    near: float = config_field("Weight of exp(-(d / tolerance)²).", 0.0)
    effort: float = config_field("Weight of the negative mean squared action, with each range scaled to [-1, 1].", 0.0)
    failure: float = config_field("Penalty for a flip.", 0.0)
    function: str | None = config_field("`module:function` that maps a batch (obs, action, next_obs) to rewards.", None)


@dataclass(kw_only=True)
class TaskFile:
    """The keys of a task file other than `settings`, `_REGION_KEYS` and those of `RobotOptions`."""

    model: str = config_field("Path of the MJCF file, relative to the task file, or `menagerie:NAME`.")
    home: str | None = config_field("Keyframe of the initial state; null selects the first, or qpos0.", None)
    substeps: int | None = config_field(
        "Physics steps per action; null gives the control period closest to 0.05 s.", None, minimum=1, maximum=10**4
    )
    tolerance: float | None = config_field(
        "Maximum distance from the goal that counts as success.", None, exclusive_minimum=0
    )
    trial_steps: int = config_field("Steps in an evaluation episode.", 200, minimum=1, maximum=100_000)
    reward: RewardWeights | None = config_field("Weights of the reward terms; null uses the preset's reward.", None)


@dataclass
class MjcfTaskSpec:
    """A task file and its model, but not its reward function's code. Checkpoints store it in place of the files."""

    file: TaskFile
    goal: dict[str, list[float]]  # joint name -> target values of its leading coordinates
    archive: bytes  # a zip archive of the model, with its included files and assets
    has_floating_base: bool  # whether the robot itself, not an object that it manipulates, is on a free joint
    observes_act: bool = True  # false only in runs of checkpoint format 1
    records_step_info: bool = True  # false only in runs of checkpoint formats 1 to 3
    has_flat_ground: bool = False  # whether all static geoms that collide are horizontal planes
    options: RobotOptions = field(default_factory=RobotOptions)
    goal_ranges: Ranges = field(default_factory=dict)  # in place of `goal`, if the task is goal-conditioned
    start: Ranges = field(default_factory=dict)
    workspace: Ranges = field(default_factory=dict)

    def get_substeps(self, model: mujoco.MjModel) -> int:
        return self.file.substeps or max(1, round(_DEFAULT_CONTROL_PERIOD / model.opt.timestep))

    def get_control_period(self, model: mujoco.MjModel) -> float:
        return self.get_substeps(model) * model.opt.timestep

    def find_stance(self, model: mujoco.MjModel) -> Stance | None:
        return find_stance(model, self.get_keyframe(model), self.options.feet) if self.has_floating_base else None

    @property
    def has_joint_control(self) -> bool:
        return self.options.control.type == "joint_position"

    def get_keyframe(self, model: mujoco.MjModel) -> int:
        """Returns the index of the home keyframe, or -1 if the model has none."""
        return model.key(self.file.home or 0).id if model.nkey else -1

    @property
    def reward_function(self) -> str | None:
        return self.file.reward.function if self.file.reward else None

    def spec(self) -> mujoco.MjSpec:
        return mujoco.MjSpec.from_zip(io.BytesIO(self.archive))

    def to_spec(self) -> dict[str, Any]:
        return asdict(self)

    def compute_digest(self) -> str:
        """Returns a SHA-256 of the contents, which does not depend on the timestamps in `archive`."""
        contents = repr((self.file, self.goal, list_checksums(self.archive)))
        if self.has_floating_base or any(astuple(self.options.costs)):
            contents += repr(self.options)
        if self.goal_ranges or self.start or self.workspace:
            contents += repr((self.goal_ranges, self.start, self.workspace))
        return hashlib.sha256(contents.encode()).hexdigest()

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "MjcfTaskSpec":
        """The inverse of `to_spec`."""
        options = config_from_dict(RobotOptions, values.get("options", {}))
        return replace(cls(**values), file=config_from_dict(TaskFile, values["file"]), options=options)


def load_task_file(name: str) -> tuple[MjcfTaskSpec, dict[str, Any]]:
    """Returns the task that the file at the path `name` defines, and the config overrides in its `settings`."""
    path = expand_user_path(name)
    with prefix_errors(name):
        document = load_yaml(path)
        settings = document.pop("settings", None) or {}
        goal, start, workspace = (parse_ranges(document.pop(key, None) or {}, key) for key in _REGION_KEYS)
        if "reward" in document:
            document["reward"] = _expand_reward(document["reward"])
        options = _parse_options(document)
        file = config_from_dict(TaskFile, document)
        if file.reward and not any(getattr(file.reward, term) for term in _GOAL_TERMS):
            raise InputError("reward has no term for the goal: give progress, distance or near a weight")

        archive = archive_model(_find_model(file.model, path.parent))
        model = mujoco.MjSpec.from_zip(io.BytesIO(archive)).compile()
        task_spec = MjcfTaskSpec(file, {}, archive, find_root_joint(model) is not None, options=options)
        task_spec.has_flat_ground = has_flat_ground(model)
        task_spec.start = start
        task_spec.workspace = workspace
        joints = list_names(model, "joint", model.njnt)
        if all(name in joints and low == high for name, (low, high) in goal.items()):
            task_spec.goal = {name: low for name, (low, _) in goal.items()}
        else:
            task_spec.goal_ranges = goal
        _validate_base_and_home(task_spec, model)
        _resolve_options(task_spec, model)
        _validate_actuators(task_spec, model)
        _validate_goal(task_spec, model, Region(model, goal, "goal"))
        _validate_start_and_workspace(task_spec, model)
        if task_spec.has_floating_base and "trial_steps" not in document:
            file.trial_steps = max(1, round(_WALKER_TRIAL_SECONDS / task_spec.get_control_period(model)))
    return task_spec, settings


def get_task_kinds(task_spec: MjcfTaskSpec) -> list[str]:
    """Returns the names of the files in conf/kind/ that give the task its default config."""
    kinds = ["walker" if task_spec.has_floating_base else "mechanism"]
    if task_spec.has_floating_base:
        kinds.append("own_walker")
    if task_spec.has_joint_control:
        kinds.append("legged")
        if task_spec.has_flat_ground:
            kinds.append("flat_ground")
    if any(astuple(task_spec.options.costs)):
        kinds.append("costs")
    if task_spec.file.reward or task_spec.goal_ranges:
        kinds.append("rewarded")
    if task_spec.goal_ranges:
        kinds.append("goal_conditioned")
    if task_spec.reward_function and not task_spec.goal:
        kinds.append("goalless")
    return kinds


def _find_model(name: str, directory: Path) -> Path:
    if not name.startswith(_MENAGERIE_PREFIX):
        return directory / expand_user_path(name)
    require_extra("menagerie", "mujoco_menagerie")
    import mujoco_menagerie

    robot = name.removeprefix(_MENAGERIE_PREFIX)
    if robot not in mujoco_menagerie.names():
        raise make_unknown_name_error("Menagerie model", robot, mujoco_menagerie.names())
    try:
        return mujoco_menagerie.get(robot).xml()
    except mujoco_menagerie.MenagerieError as error:
        raise InputError(f"model: {name}: {error}") from None


def _parse_options(document: dict[str, Any]) -> RobotOptions:
    """Removes the sections of `RobotOptions` from `document`. A single value stands for a list of one."""
    option_keys = [option.name for option in fields(RobotOptions)]
    known_keys = [*option_keys, *(key.name for key in fields(TaskFile)), *_REGION_KEYS, "settings"]
    for key in document:
        if key not in known_keys:
            raise make_unknown_name_error("key", key, known_keys)
    sections = {key: document.pop(key) for key in option_keys if key in document}
    control = sections.get("control")
    list_keys = [(sections, "feet"), (sections.get("fall"), "contacts"), *((control, key) for key in CONTROL_LISTS)]
    for section, key in list_keys:
        if isinstance(section, dict) and isinstance(section.get(key), str) and section[key]:
            section[key] = [section[key]]
    return config_from_dict(RobotOptions, sections)


def _resolve_options(task_spec: MjcfTaskSpec, model: mujoco.MjModel) -> None:
    """Replaces the null values of `task_spec.options`, and rejects the options that the model does not support."""
    options = task_spec.options
    control = options.control
    stance = task_spec.find_stance(model)
    if not task_spec.has_floating_base and (options.fall != FallOptions() or options.hardware != HardwareOptions()):
        raise InputError("fall and hardware are for a walker, and this robot has no free joint")
    if not stance and (options.feet or options.fall.contacts or options.costs.body_contact):
        raise InputError("feet, fall.contacts and costs.body_contact are for a walker that stands on the ground")

    has_gains = any(getattr(control, key) for key in CONTROL_LISTS)
    foot_links = model.body_weldid[model.geom_bodyid[stance.feet]] if stance else []
    is_legged = stance is not None and stance.height > 0 and model.jnt_bodyid[0] not in foot_links
    is_legged = is_legged and supports_joint_control(model)
    control.type = control.type or ("joint_position" if is_legged or has_gains else "ctrl")
    if control.type == "ctrl" and has_gains:
        raise InputError("control.kp, kd, center and scale are for control.type=joint_position")
    if control.type == "joint_position" and not is_legged:
        raise InputError(
            "joint_position control is for a walker that stands on its limbs, and has only motors or position servos, "
            "each on a hinge with a range"
        )
    if options.costs.action_rate is None:
        options.costs.action_rate = _LEGGED_ACTION_RATE_COST if task_spec.has_joint_control else 0.0
    if options.costs.body_contact is None:
        options.costs.body_contact = _LEGGED_BODY_CONTACT_COST if task_spec.has_joint_control else 0.0


def _expand_reward(section: Any) -> Any:
    """Expands the two short forms of `reward`: a `module:function` string, and a mapping of only costs."""
    if isinstance(section, str) and ":" in section:
        return {"function": section}
    if isinstance(section, dict) and _GOAL_TERMS.isdisjoint(section):
        return _DEFAULT_GOAL_WEIGHTS | section
    return section


def _validate_actuators(task_spec: MjcfTaskSpec, model: mujoco.MjModel) -> None:
    if not model.nu:
        raise InputError("the model has no actuators")
    if not task_spec.has_joint_control and not model.actuator_ctrllimited.all():
        # An actuator may have several controls.
        control_index = model.actuator_ctrllimited.argmin()
        actuator_index = int(model.actuator_ctrladr.searchsorted(control_index, "right")) - 1
        name = mujoco.mj_id2name(model, mujoco.mjtObj.mjOBJ_ACTUATOR, actuator_index) or actuator_index
        missing = "a ctrlrange" if model.actuator_ctrlnum[actuator_index] == 1 else "a range for each of its controls"
        raise InputError(f"the actions are unbounded: give actuator {name} {missing}")


def _validate_base_and_home(task_spec: MjcfTaskSpec, model: mujoco.MjModel) -> None:
    if find_root_joint(model) not in (None, 0):
        raise InputError("the robot's free joint must be the model's first joint: put its body first in <worldbody>")
    home = task_spec.file.home
    keyframe_names = [model.key(index).name for index in range(model.nkey)]
    if home and home not in keyframe_names:
        raise make_unknown_name_error("keyframe", home, keyframe_names)
    if task_spec.has_floating_base and is_in_free_fall(model, task_spec.get_keyframe(model)):
        raise InputError("the robot is in free fall: the model has no floor that it collides with; use its scene file")


def _validate_goal(task_spec: MjcfTaskSpec, model: mujoco.MjModel, region: Region) -> None:
    if not region.coordinates and not task_spec.has_floating_base:
        weights = task_spec.file.reward or RewardWeights()
        if not weights.function or weights.progress or weights.distance or weights.near:
            raise InputError("a robot with no free joint needs a goal, such as {elbow: 1.2}, or only a reward function")
    if not task_spec.goal_ranges:
        return
    if task_spec.has_floating_base:
        raise InputError("a walker's goal is one position of its free joint, such as {root: [3, 0]}")
    if task_spec.file.reward:
        raise InputError(
            "a goal with a range, or on a site or body, has a sparse reward; remove reward. "
            "For a dense one, add settings: {rewards.task.term: progress}"
        )
    continuous_indices = model.jnt_qposadr[(model.jnt_type == HINGE) & ~model.jnt_limited.astype(bool)]
    for name, (field_name, indices) in region.coordinates.items():
        if field_name == "qpos" and indices[0] in continuous_indices:
            raise InputError(f"goal.{name}: this hinge turns without limit; give it a range, or put the goal on a site")


def _validate_start_and_workspace(task_spec: MjcfTaskSpec, model: mujoco.MjModel) -> None:
    if task_spec.has_floating_base and (task_spec.start or task_spec.workspace):
        raise InputError("start and workspace are for a robot with no free joint")
    if Region(model, task_spec.start, "start").fields - {"qpos"}:
        raise InputError("start takes joints, and bodies on a free joint; the positions of others follow from those")
    data = make_data(model, task_spec.get_keyframe(model))
    for name, bounds in task_spec.workspace.items():
        region = Region(model, {name: bounds}, "workspace")
        position = region.read(lambda field_name: getattr(data, field_name)[None])
        if not region.contains(position) or (region.low == region.high).any():
            raise InputError(
                f"workspace.{name} needs a low and a high around its home, {position[0].round(3).tolist()}"
            )
        for key, ranges in [("goal", task_spec.goal_ranges), ("start", task_spec.start)]:
            for corner in ranges.get(name, []):
                if any(not low <= value <= high for value, low, high in zip(corner, *bounds, strict=False)):
                    raise InputError(f"{key}.{name} reaches {corner}, which is outside workspace.{name}")
