"""The recovery player's reward."""

from dataclasses import dataclass

from torch import Tensor

from lsr_lightning.config.fields import config_field
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.rewards.term import RewardContext, RewardTerm
from lsr_lightning.tasks.mujoco.walker_task import require_walker


class PostureReward(RewardTerm):
    """Φ' + gain · (Φ' - Φ), where Φ = u + max(u, 0)⁸ (h + c) is largest when a walker stands in its home pose.

    u is the cosine of the tilt, h is the fraction of the standing height, and c is 1 minus the joints' mean offset
    from the home pose. With a smaller exponent, leaning on one side with the legs at home is a local optimum.
    """

    @dataclass
    class Options:
        gain: float = config_field("Weight of the increase in Φ.", 5.0)

    def __init__(self, context: RewardContext, options: Options) -> None:
        super().__init__(context, options)
        self.task = require_walker(context.task, "this term")

    def forward(self, steps: Steps) -> Tensor:
        u = self.task.compute_up_z(steps.obs)
        h = ((steps.obs[..., 2] - self.task.ground_z) / max(self.task.standing_height, 1e-3)).clamp(max=1)
        offsets = self.task.compute_joint_offsets(steps.obs).abs()
        c = (1 - offsets.sum(-1) / max(1, offsets.shape[-1])).clamp(min=0)
        potential = u + u.clamp(min=0) ** 8 * (h + c)
        return potential[:, 1:] + self.options.gain * potential.diff(dim=1)
