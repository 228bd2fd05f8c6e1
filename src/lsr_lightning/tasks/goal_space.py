"""The goals of a goal-conditioned task, which are entries of its observation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# Maps achieved goals [N, G] and desired goals [N, G] to rewards [N].
GoalRewardFunction = Callable[[NDArray[np.floating], NDArray[np.floating]], NDArray[np.floating]]


@dataclass(frozen=True)
class GoalSpace:
    """Locates the achieved and the desired goal in an observation. No other entry may depend on the desired goal."""

    achieved_slice: slice
    desired_slice: slice
    reward_function: GoalRewardFunction

    @property
    def size(self) -> int:
        """G, the length of a goal."""
        return self.desired_slice.stop - self.desired_slice.start

    def get_achieved(self, obs: Tensor) -> Tensor:
        return obs[..., self.achieved_slice]

    def get_desired(self, obs: Tensor) -> Tensor:
        return obs[..., self.desired_slice]

    def get_goals(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Maps observations [..., D] to their achieved and desired goals, each [..., G]."""
        return self.get_achieved(obs), self.get_desired(obs)

    def remove_desired(self, obs: Tensor) -> Tensor:
        """Maps observations [..., D] to states [..., D - G]."""
        return torch.cat([obs[..., : self.desired_slice.start], obs[..., self.desired_slice.stop :]], -1)

    def compute_reward(self, achieved: Tensor, desired: Tensor) -> Tensor:
        """Maps goals [..., G], which are broadcast against each other, to rewards [...]."""
        achieved, desired = torch.broadcast_tensors(achieved, desired)
        rows = (goal.reshape(-1, self.size).cpu().numpy() for goal in (achieved, desired))
        return achieved.new_tensor(self.reward_function(*rows)).reshape(achieved.shape[:-1])

    def compute_shortfall(self, achieved: Tensor, desired: Tensor) -> Tensor:
        """Returns r(g, g) - r(achieved, g) [...] for g = `desired`. A sparse reward gives 0 at the goal, else 1."""
        return self.compute_reward(desired, desired) - self.compute_reward(achieved, desired)


def make_sparse_reward(tolerance: float) -> GoalRewardFunction:
    """Returns the reward that is 1 within the Euclidean distance `tolerance` of the goal, and 0 elsewhere."""
    return lambda achieved, desired: (np.linalg.norm(achieved - desired, axis=-1) <= tolerance).astype(float)
