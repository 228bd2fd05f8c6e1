"""The sections of a task file that describe the robot's control, its falls, its costs and its hardware."""

from dataclasses import dataclass
from typing import Literal

from lsr_lightning.config.fields import config_field

MAX_DELAY_STEPS = 8
CONTROL_LISTS = ("kp", "kd", "center", "scale")


@dataclass(kw_only=True)
class ControlOptions:
    """Each list has one value for all actuators, or one for each. An empty list selects values from the model."""

    type: Literal["joint_position", "ctrl"] | None = config_field(
        "Whether an action is joint targets or `mjData.ctrl`; null selects targets for a legged robot.", None
    )
    kp: list[float] = config_field("Proportional gain, in N·m per radian.", list)
    kd: list[float] = config_field("Derivative gain, in N·m·s per radian.", list)
    center: list[float] = config_field("The target with which the robot stands, in radians.", list)
    scale: list[float] = config_field("Largest offset of a target from `center`, in radians.", list)


@dataclass(kw_only=True)
class FallOptions:
    """A walker has fallen if any of these holds."""

    tilt: float = config_field("Largest angle of the up axis, in degrees.", 60.0, exclusive_minimum=0, maximum=180)
    height: float = config_field("Lowest height, as a fraction of the standing height.", 0.0, minimum=0, maximum=0.7)
    contacts: list[str] = config_field("Names of the bodies that must not touch the ground.", list)


@dataclass(kw_only=True)
class CostWeights:
    """The weights of the costs of one step, which apply to every player."""

    torque: float = config_field("Of the mean squared actuator force, relative to its limit.", 0.0, minimum=0)
    action_rate: float | None = config_field(
        "Of the mean squared change of the action, scaled to [-1, 1]; null is 0.2 for a legged robot, else 0.",
        None,
        minimum=0,
    )
    joint_limits: float = config_field("Of the mean depth of the joints in their ranges' last 5%.", 0.0, minimum=0)
    body_contact: float | None = config_field(
        "Of a ground contact of any part but a foot; null is 1.5 for a legged robot, else 0.", None, minimum=0
    )


@dataclass(kw_only=True)
class HardwareOptions:
    """Disturbances during training. Those of the model are sampled again for each env every `interval` seconds."""

    noise: float = config_field("Sensor noise, in multiples of that of typical hardware.", 0.0, minimum=0, maximum=100)
    delay: int = config_field("Largest action delay, in control steps.", 0, minimum=0, maximum=MAX_DELAY_STEPS)
    mass: float = config_field("Largest relative change of the robot's mass.", 0.0, minimum=0, maximum=0.9)
    friction: float = config_field("Largest relative change of sliding friction.", 0.0, minimum=0, maximum=0.9)
    gains: float = config_field("Largest relative change of each actuator's gains.", 0.0, minimum=0, maximum=0.9)
    push: float = config_field("Largest push, as a change of the base's velocity in m/s.", 0.0, minimum=0, maximum=10)
    interval: float = config_field("Mean time between samples, and between pushes.", 5.0, exclusive_minimum=0)
    onboard: bool = config_field("Hide the base's height and linear velocity from the actors.", False)


@dataclass(kw_only=True)
class RobotOptions:
    control: ControlOptions = config_field("The meaning of an action.", ControlOptions)
    fall: FallOptions = config_field("The rule for a walker's falls.", FallOptions)
    feet: list[str] = config_field("Names of the feet's geoms; empty selects those that the robot stands on.", list)
    costs: CostWeights = config_field("Costs that apply to every player.", CostWeights)
    hardware: HardwareOptions = config_field("Disturbances that prepare a walker for hardware.", HardwareOptions)

    @property
    def observes_previous_action(self) -> bool:
        """The reward or the dynamics then depend on it."""
        return bool(self.costs.action_rate or self.hardware.delay)
