"""The base of users' tasks, whose observation and reward scales are measured during training."""

from typing import Any

import torch
from torch import Tensor

from lsr_lightning.tasks.contract import Task
from lsr_lightning.utils.normalization import RunningMeanStd

_MAX_Z_SCORE = 10.0
_OFFSET_GAIN = 4.0  # a goal's tolerance is typically a fraction of the goals' standard deviation


class NormalizedTask(Task):
    """Its features are running z-scores of `get_raw_features`. A subclass must call `create_normalizers`.

    Those of a goal-conditioned task end with the desired goal, and with offsets from the achieved goal. With these,
    a grasp or a push that is learned at one position carries over to others.
    """

    def create_normalizers(self, feature_size: int, min_std: float = 0.0) -> None:
        self.observation_normalizer = RunningMeanStd(feature_size, min_std, clip=_MAX_Z_SCORE)
        self.reward_normalizer = RunningMeanStd(1)
        self.normalizers = {
            "observation_normalizer": self.observation_normalizer,
            "reward_normalizer": self.reward_normalizer,
        }
        if self.goal_space:
            # Of achieved and desired goals together, because hindsight replaces the one by the other.
            self.goal_normalizer = RunningMeanStd(self.goal_space.size, min_std, clip=_MAX_Z_SCORE)
            self.normalizers["goal_normalizer"] = self.goal_normalizer

    def get_raw_features(self, obs: Tensor) -> Tensor:
        """Maps observations [..., D] to the values [..., feature_size] that are normalized, without a desired goal."""
        return self.goal_space.remove_desired(obs) if self.goal_space else obs

    def features(self, obs: Tensor) -> Tensor:
        state = self.observation_normalizer(self.get_raw_features(obs))
        if not self.goal_space:
            return state
        achieved, desired = map(self.goal_normalizer, self.goal_space.get_goals(obs))
        # [..., values, G]: the desired goal, then every raw feature, such as a hand's position, in each goal's unit.
        points = torch.cat([desired[..., None, :], self.goal_normalizer(self.get_raw_features(obs)[..., None])], -2)
        offsets = (_OFFSET_GAIN * (points - achieved[..., None, :])).tanh()
        return torch.cat([state, desired, offsets.flatten(-2)], -1)

    def skill_state(self, view: Tensor) -> Tensor:
        return self.observation_normalizer(self.get_raw_features(view)) if self.goal_space else self.features(view)

    @property
    def reward_scale(self) -> float:
        """The root mean square. Unlike the standard deviation, it is never much smaller than an observed reward."""
        return float(self.reward_normalizer.variance + self.reward_normalizer.mean**2) ** 0.5 or 1.0

    def update_normalizers(self, obs: Tensor, reward: Tensor) -> None:
        self.observation_normalizer.update(self.get_raw_features(obs))
        if self.goal_space:
            goals = self.goal_space.get_goals(obs)
            self.goal_normalizer.update(torch.cat(goals))
            reward = self.goal_space.compute_shortfall(*goals)[:, None]  # a rare success must not set the scale
        self.reward_normalizer.update(reward)

    def state_dict(self) -> dict[str, Any]:
        return {name: normalizer.state_dict() for name, normalizer in self.normalizers.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, normalizer in self.normalizers.items():
            normalizer.load_state_dict(state[name])
