"""Seeds, saves and restores the random generators of Python, NumPy and torch, without importing torch."""

import random
import sys
from typing import Any

import numpy as np


def is_generator(value: Any) -> bool:
    """Returns whether `value` is a random generator whose state can be saved."""
    if isinstance(value, random.SystemRandom):
        return False
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return True
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Generator)


def get_generator_state(generator: Any) -> Any:
    """Returns the state as nested arrays, numbers and strings. `generator` may be `random` or `numpy.random`."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if hasattr(generator, "getstate"):  # Python
        version, internal_state, next_gaussian = generator.getstate()
        return version, np.array(internal_state), next_gaussian
    if hasattr(generator, "manual_seed"):  # torch
        return generator.get_state().numpy()
    return generator.get_state(legacy=False)


def set_generator_state(generator: Any, state: Any) -> None:
    """Restores a `state` that `get_generator_state` returned."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "setstate"):  # Python
        version, internal_state, next_gaussian = state
        generator.setstate((version, tuple(internal_state.tolist()), next_gaussian))
    elif hasattr(generator, "manual_seed"):  # torch
        generator.set_state(sys.modules["torch"].tensor(state))
    else:
        generator.set_state(state)


def seed_generators(generators: dict[str, Any], seed: int) -> None:
    """Seeds each of `generators` with an independent seed that is derived from `seed`."""
    seeds = np.random.SeedSequence(seed).generate_state(len(generators)).tolist()
    for generator, generator_seed in zip(generators.values(), seeds, strict=True):
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(generator_seed).state
        elif hasattr(generator, "manual_seed"):  # torch
            generator.manual_seed(generator_seed)
        else:
            generator.seed(generator_seed)


def get_global_generators() -> dict[str, Any]:
    generators = {"random": random, "numpy.random": np.random}
    if "torch" in sys.modules:
        generators["torch"] = sys.modules["torch"].default_generator
    return generators


class GlobalGenerators:
    """A private state of the global generators, which is active inside `with`. The caller's is restored on exit."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.states: dict[str, Any] = {}

    def __enter__(self) -> None:
        self._outer_states = self._swap_states(self.states)
        if not self.states:
            seed_generators(get_global_generators(), self.seed)

    def __exit__(self, *_: object) -> None:
        self.states = self._swap_states(self._outer_states)

    @staticmethod
    def _swap_states(states: dict[str, Any]) -> dict[str, Any]:
        generators = get_global_generators()
        previous_states = {name: get_generator_state(generator) for name, generator in generators.items()}
        for name, state in states.items():
            set_generator_state(generators[name], state)
        return previous_states
