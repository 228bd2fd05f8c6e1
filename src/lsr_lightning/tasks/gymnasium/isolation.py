"""Tests whether two instances of an env affect each other."""

import numpy as np

from lsr_lightning.tasks.contract import Array
from lsr_lightning.tasks.gymnasium.pool import Pool
from lsr_lightning.utils.random_state import GlobalGenerators

_STEP_COUNT = 6
_NOISE_RATIO = 5  # by how much interference must exceed the difference between two undisturbed episodes


def probe_shared_state(pool: Pool, action_range: Array) -> tuple[bool, Array]:
    """Repeats a short episode of instance 0, with and without using instance 1 between its steps.

    Returns whether that changed the episode, and the episode's observations [steps + 1, D].
    """
    reference = _run_episode(pool, action_range, is_disturbed=False)
    observations = reference[:, :-1]

    def measure_deviation(is_disturbed: bool) -> Array:
        """Runs another episode. Returns its mean absolute deviation from `reference`, [D + 1]."""
        episode = _run_episode(pool, action_range, is_disturbed)
        length = min(len(reference), len(episode))
        # Increments are compared, because a reset that ignores its seed offsets the whole episode.
        return np.abs(np.diff(reference[:length] - episode[:length], axis=0)).mean(0)

    noise = measure_deviation(is_disturbed=False)
    interference = measure_deviation(is_disturbed=True)
    if not noise.any():
        return bool(interference.any()), observations
    if not (interference > _NOISE_RATIO * noise).any():
        return False, observations

    # An env with randomness that cannot be seeded must show the interference in every repetition.
    for _ in range(4):
        noise = np.maximum(noise, measure_deviation(is_disturbed=False))
    for _ in range(2):
        interference = np.minimum(interference, measure_deviation(is_disturbed=True))
    return bool((interference > 2 * noise).any()), observations


def _run_episode(pool: Pool, action_range: Array, is_disturbed: bool) -> Array:
    """Steps instance 0 with a constant action. Returns rows of observation and reward, [steps + 1, D + 1]."""
    low, high = action_range
    action = low + 0.8 * (high - low)
    other_action = low + 0.1 * (high - low)
    generators = GlobalGenerators(0)
    with generators:
        (obs,) = pool.call("reset", {0: [0]})
    rows = [np.append(obs, 0)]
    for step in range(_STEP_COUNT):
        if is_disturbed:
            with GlobalGenerators(1):
                pool.call("reset", {1: [step + 1]})
                pool.call("step", {1: [other_action]})
        with generators:
            obs, reward, terminated, truncated, _ = pool.call("step", {0: [action]})[0]
        rows.append(np.append(obs, reward))
        if terminated or truncated:
            break
    return np.array(rows)
