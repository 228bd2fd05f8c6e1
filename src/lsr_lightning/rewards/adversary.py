"""The adversarial rewards of the paper and of its authors' code."""

from dataclasses import dataclass

from torch import Tensor

from lsr_lightning.config.fields import config_field
from lsr_lightning.config.schema import FORWARD_PLAYER
from lsr_lightning.data.replay_buffer import Steps
from lsr_lightning.rewards.term import OpponentReturn, RewardContext, RewardTerm


class AdversaryReward(RewardTerm):
    """The base of terms that are high where another player performs badly."""

    @dataclass
    class Options:
        opponent: str = config_field("The player to play against.", FORWARD_PLAYER)

    def __init__(self, context: RewardContext, options: Options) -> None:
        super().__init__(context, options)
        context.require_opponent(options.opponent)


class ForwardReturnReward(AdversaryReward):
    """The paper's adversary (Eq. 4): minus the opponent's return in the same round, on the turn's last step."""

    @dataclass
    class Options(AdversaryReward.Options):
        discounted: bool = config_field("Discount the return by γ (Eq. 4); false is the appendix's plain sum.", True)

    def __init__(self, context: RewardContext, options: Options) -> None:
        super().__init__(context, options)
        self.opponent_return = OpponentReturn(options.opponent, context.gamma if options.discounted else 1.0)

    def forward(self, steps: Steps) -> Tensor:
        return -steps.forward_return / self.context.task.reward_scale


class ForwardValueReward(AdversaryReward):
    """The dense adversary of the authors' code: -sign(Q) ln(1 + |Q|), for the opponent's Q at (s', π(s'))."""

    def __init__(self, context: RewardContext, options: AdversaryReward.Options) -> None:
        super().__init__(context, options)
        self.required_critics = [options.opponent]

    def forward(self, steps: Steps) -> Tensor:
        q = self.context.value_functions[self.options.opponent](steps.obs[:, 1:])
        return -q.sign() * q.abs().log1p()
