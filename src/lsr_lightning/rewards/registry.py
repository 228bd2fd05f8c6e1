"""The built-in reward terms, by the name in `rewards.NAME.term`."""

from lsr_lightning.config.compose import config_from_dict
from lsr_lightning.config.plugins import resolve_class
from lsr_lightning.config.schema import FORWARD_PLAYER, TermConfig
from lsr_lightning.errors import InputError, prefix_errors
from lsr_lightning.rewards.adversary import ForwardReturnReward, ForwardValueReward
from lsr_lightning.rewards.dads import DADSReward
from lsr_lightning.rewards.diayn import DiscriminatorReward
from lsr_lightning.rewards.difficulty import RegretAdversaryReward, ValueAdversaryReward
from lsr_lightning.rewards.displacement import GoalDisplacementReward
from lsr_lightning.rewards.irreversibility import IrreversibilityPenalty
from lsr_lightning.rewards.learnability import LearnabilityReward
from lsr_lightning.rewards.linear_skill import LinearSkillReward
from lsr_lightning.rewards.medal import DemonstrationMatchReward
from lsr_lightning.rewards.metra import METRAReward
from lsr_lightning.rewards.posture import PostureReward
from lsr_lightning.rewards.progress import (
    GoalProgressReward,
    InitialStateProgressReward,
    InitialStateReward,
    ResetStateProgressReward,
)
from lsr_lightning.rewards.rnd import RNDReward
from lsr_lightning.rewards.task import ClassifierReward, CostPenalty, FailurePenalty, TaskReward
from lsr_lightning.rewards.term import RewardContext, RewardTerm
from lsr_lightning.utils.imports import instantiate

REWARD_TERMS: dict[str, type[RewardTerm]] = {
    "task": TaskReward,
    "progress": GoalProgressReward,
    "failure": FailurePenalty,
    "irreversibility": IrreversibilityPenalty,
    "costs": CostPenalty,
    "posture": PostureReward,
    "discriminator": DiscriminatorReward,
    "directions": LinearSkillReward,
    "displacement": GoalDisplacementReward,
    "dads": DADSReward,
    "metra": METRAReward,
    "forward_return": ForwardReturnReward,
    "forward_value": ForwardValueReward,
    "difficulty": ValueAdversaryReward,
    "learnability": LearnabilityReward,
    "shortfall": RegretAdversaryReward,
    "novelty": RNDReward,
    "goal_classifier": ClassifierReward,
    "demonstration_match": DemonstrationMatchReward,
    "reach": ResetStateProgressReward,
    "backward": InitialStateProgressReward,
    "return_to_start": InitialStateReward,
}


def build_reward_term(name: str, config: TermConfig, context: RewardContext) -> RewardTerm:
    """Builds the term that `config`, the section `rewards.<name>`, describes."""
    key = f"rewards.{name}.term"
    label = f"{key}={config.term}"
    term_class = resolve_class(config.term, key, REWARD_TERMS, RewardTerm)
    if term_class.requires_goal and not context.objective.has_goal:
        raise InputError(f"{label} needs a goal, and this task has only a reward")
    if term_class.requires_skills and context.player == FORWARD_PLAYER:
        raise InputError(f"{label} is for a player with skills, but is in forward.rewards")
    options = config_from_dict(term_class.Options, config.options, f"rewards.{name}.options")
    with prefix_errors(label):
        return instantiate(term_class, "the term", context, options)
