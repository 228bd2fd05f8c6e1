"""A run's CPU time by component, on one core: python tools/benchmarks/profile_training.py task=ant out=DIR"""

import sys
import threading
import time
from collections import Counter

from mujoco.batch import Batch
from torchrl.collectors import Collector

import lsr_lightning
from lsr_lightning.algorithms.sac import SAC
from lsr_lightning.game.player import Player
from lsr_lightning.rewards.manager import RewardManager
from lsr_lightning.training.callbacks.checkpoint import CheckpointCallback
from lsr_lightning.training.modules import TrainableModule

EVALUATION = "evaluation"
OTHER = "other"

cpu_seconds = Counter()  # by category
thread_state = threading.local()


def instrument_method(cls, method_name, category):
    """Adds the method's exclusive CPU time to `category`. All calls within an evaluation count as evaluation."""
    method = getattr(cls, method_name)

    def timed_method(*args, **kwargs):
        outer_category = getattr(thread_state, "category", OTHER)
        inner_category = EVALUATION if outer_category == EVALUATION else category
        thread_state.category = inner_category
        start_time = time.thread_time()
        try:
            return method(*args, **kwargs)
        finally:
            seconds = time.thread_time() - start_time
            thread_state.category = outer_category
            cpu_seconds[inner_category] += seconds
            cpu_seconds[outer_category] -= seconds

    setattr(cls, method_name, timed_method)


def main():
    instrument_method(SAC, "update", "SAC updates")
    instrument_method(RewardManager, "fit", "fitting rewards")
    instrument_method(Player, "score", "scoring batches")
    instrument_method(Player, "sample", "replay")
    instrument_method(Batch, "step", "physics")
    instrument_method(Collector, "rollout", "collector and acting")
    instrument_method(TrainableModule, "evaluate", EVALUATION)
    instrument_method(CheckpointCallback, "_save", "checkpoints")
    lsr_lightning.train(*sys.argv[1:], cores=1)
    cpu_seconds[OTHER] += time.process_time()
    print("\n| | Seconds | Share |\n|---|---|---|")
    for category, seconds in cpu_seconds.most_common():
        print(f"| {category} | {seconds:.0f} | {seconds / cpu_seconds.total():.1%} |")


if __name__ == "__main__":
    main()
