"""Reinforcement learning algorithms: SAC for the players, and Double DQN for the controller."""

from lsr_lightning.algorithms.base import Algorithm, AlgorithmContext
from lsr_lightning.algorithms.optimization import apply_gradient_step, update_target_network
from lsr_lightning.algorithms.sac import SAC

__all__ = ["ALGORITHMS", "SAC", "Algorithm", "AlgorithmContext", "apply_gradient_step", "update_target_network"]

ALGORITHMS: dict[str, type[Algorithm]] = {"sac": SAC}
