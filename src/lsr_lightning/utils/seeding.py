"""Independent random streams from one seed."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(seed: int, stream: str, rank: int = 0) -> int:
    """Returns the seed of a named random stream, which is independent of those of other names and ranks."""
    entropy = [seed, zlib.crc32(stream.encode()), rank]
    return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])


@contextmanager
def fork_seeded_rng(seed: int) -> Iterator[None]:
    """Seeds weight initialization, and restores torch's global generator on exit."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, "weights"))
        yield
