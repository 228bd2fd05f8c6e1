"""The task's own reward, and the cost of a failure."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lsr_lightning.config.fields import config_field
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.errors import InputError
from lsr_lightning.rewards.term import Experience, RewardContext, RewardTerm
from lsr_lightning.tasks.mujoco.mjcf_task import MjcfTask
from lsr_lightning.utils.distributed import all_reduce_sum_


class TaskReward(RewardTerm):
    """The task's reward r (Eq. 5): the true one, or with `vice` the goal classifier's logit."""

    is_task_reward = True

    @property
    def is_recomputable(self) -> bool:
        return self.context.objective.is_learned

    def forward(self, steps: Steps) -> Tensor:
        return self.context.objective.reward(steps)


class ClassifierReward(TaskReward):
    """The goal classifier's logit. Unlike `task`, it requires `vice=true`."""

    def __init__(self, context: RewardContext, options: RewardTerm.Options) -> None:
        super().__init__(context, options)
        if not context.objective.is_learned:
            raise InputError("this term needs vice=true")


class FailurePenalty(RewardTerm):
    """-1 for a step that ends in a failure, such as a flip."""

    supports_relocation = True

    @dataclass
    class Options:
        risk: float = config_field("Cost of each step near a failure, as by a walker's tilt.", 0.0, minimum=0)

    def forward(self, steps: Steps) -> Tensor:
        if not self.options.risk:
            return -steps.failed.float()
        return -steps.failed.float() - self.options.risk * self.context.task.compute_failure_risk(steps.obs[:, 1:])


class CostPenalty(RewardTerm):
    """The negative weighted sum of the task file's `costs`."""

    supports_relocation = True

    @dataclass
    class Options:
        ramp: int = config_field(
            "Env steps over which `body_contact` rises quadratically from 0, so that moving is learned first.",
            0,
            minimum=0,
        )

    def __init__(self, context: RewardContext, options: Options) -> None:
        super().__init__(context, options)
        self.multiplier = nn.Buffer(torch.tensor(1.0))
        self.contact_weight = context.task.options.costs.body_contact if isinstance(context.task, MjcfTask) else None

    def fit(self, experience: Experience) -> dict[str, Tensor]:
        if self.options.ramp:
            step_count = all_reduce_sum_(
                torch.tensor(sum(replay.write_count for replay in experience.replays.values()))
            )
            self.multiplier.fill_(min(1, int(step_count) / self.options.ramp) ** 2)
        return {}

    @property
    def is_recomputable(self) -> bool:
        return False

    def forward(self, steps: Steps) -> Tensor:
        cost = self.context.get_step_info(steps, "cost")
        if self.contact_weight:
            cost = cost - (1 - self.multiplier) * self.contact_weight * self.context.get_step_info(
                steps, "body_contact"
            )
        return -cost[..., 0]
