"""The interface of a reward term."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lsr_lightning.config.schema import Frame
from lsr_lightning.data.replay_buffer import ReplayBuffer, Steps
from lsr_lightning.errors import InputError, make_unknown_name_error
from lsr_lightning.rewards.objective import Objective
from lsr_lightning.tasks.contract import Task

# Segments per forward pass of a large network. With more, the activations leave the cache and it takes twice as long.
INFERENCE_CHUNK_SIZE = 256


@dataclass(frozen=True)
class RewardContext:
    """The task, and the settings of the player who earns a term."""

    task: Task
    objective: Objective
    player: str
    turn_lengths: Mapping[str, int]  # of all players, by name
    num_skills: int = 1
    frame: Frame = "world"
    gamma: float = 0.99
    batch_size: int = 256
    xy_prior: bool = False
    # For each player in a term's `required_critics`: a map from observations [..., D] to values [...].
    value_functions: Mapping[str, Callable[[Tensor], Tensor]] = field(default_factory=dict)
    demonstrated_obs: Tensor | None = None  # [T, D], of `demonstrations`

    @property
    def example_observation(self) -> Tensor:
        """A valid observation [D], from which to infer the input sizes of networks."""
        return torch.tensor(self.task.home).float()

    def transform_to_frame(self, steps: Steps) -> Tensor:
        """Returns `steps.obs` in the player's frame."""
        return self.task.transform_to_frame(steps.obs, steps.start, self.frame)

    def get_skill_state(self, view: Tensor) -> Tensor:
        """Maps observations in the player's frame to the input of skill rewards: x and y only under `xy_prior`."""
        return self.task.position(view) if self.xy_prior else self.task.skill_state(view)

    def get_step_info(self, steps: Steps, key: str) -> Tensor:
        """Returns the measurement `key` of each step, [B, n, size]. The task's `step_info_sizes` lists the keys."""
        sizes = self.task.step_info_sizes
        if key not in sizes or steps.step_info is None:
            raise make_unknown_name_error("key of the task's step info", key, sizes)
        return steps.step_info.split(list(sizes.values()), -1)[list(sizes).index(key)]

    def require_opponent(self, opponent: str) -> None:
        """Raises `InputError` unless `opponent` is another player of this game."""
        if opponent == self.player:
            raise InputError(f"this term is for an opponent of the {opponent} player, but is in its own rewards")
        if opponent not in self.turn_lengths:
            raise InputError(f"this term requires {opponent} in players, which is [{', '.join(self.turn_lengths)}]")


@dataclass
class Experience:
    """The data and the budget for one player's updates in one iteration."""

    replays: Mapping[str, ReplayBuffer]  # by player name
    updates: int  # the number of updates that the player is about to make
    generator: torch.Generator  # the source of all random numbers, for exact resume
    raise_if_cancelled: Callable[[], None] = lambda: None  # ends the updates after a stop signal
    prefetch: Callable[[Any], Any] = iter  # maps a generator to one with the same items, which are computed ahead

    def scale_update_count(self, ratio: float) -> int:
        """Returns `ratio` times `updates`, and at least 1."""
        return max(1, round(ratio * self.updates))


class OpponentReturn(NamedTuple):
    """Defines the return that is stored in `Steps.forward_return`."""

    opponent: str
    discount: float


class RewardTerm(nn.Module):
    """One term of a player's reward. It is computed when a batch is sampled, so learned rewards never go stale.

    Attributes:
        optimizer: Set it if `fit` trains parameters, so that checkpoints hold its state.
        opponent_return: Set it to have `steps.forward_return` filled in. Turns then enter replay when their round ends.
        required_critics: The players whose entries in `context.value_functions` the term calls.
    """

    requires_goal = False  # whether the term calls `context.objective.distance`
    requires_skills = False  # whether the term rewards skills for differing
    is_task_reward = False  # whether the term is `steps.reward`, which hindsight makes at most 0
    supports_relocation = False  # whether the term is right for steps that `relocate` has translated

    @dataclass
    class Options:
        """The typed schema of `rewards.NAME.options`."""

    def __init__(self, context: RewardContext, options: Any) -> None:
        super().__init__()
        self.context = context
        self.options = options
        self.optimizer: torch.optim.Optimizer | None = None
        self.opponent_return: OpponentReturn | None = None
        self.required_critics: list[str] = []

    @property
    def is_recomputable(self) -> bool:
        """Whether the term depends on observations alone, so that it is valid for augmented transitions."""
        return self.opponent_return is None

    def forward(self, steps: Steps) -> Tensor:
        """Returns the reward of each step, [B, n]."""
        raise NotImplementedError

    def fit(self, experience: Experience) -> dict[str, Tensor]:
        """Trains the term before the player's updates, and returns scalars to log.

        A collective call: every rank makes it, and must leave the term in the same state.
        """
        return {}
