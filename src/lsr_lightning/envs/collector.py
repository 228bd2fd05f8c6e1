"""TorchRL's collector, configured to be driven one rollout at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torchrl.collectors import Collector
from torchrl.envs import EnvBase


def build_collector(env: EnvBase, policy: Callable[..., Any], policy_rng: np.random.Generator) -> Collector:
    """Returns a collector of one step per rollout. Its constructor calls `policy`, so `policy_rng` is restored."""
    rng_state = policy_rng.bit_generator.state
    collector = Collector(
        env,
        policy,
        frames_per_batch=env.batch_size.numel(),
        track_traj_ids=False,
        use_buffers=False,
        trust_policy=True,
        auto_register_policy_transforms=False,
    )
    collector._final_rollout = None  # TorchRL 0.15 reads this after an interruption, but sets it only with buffers
    policy_rng.bit_generator.state = rng_state
    return collector
