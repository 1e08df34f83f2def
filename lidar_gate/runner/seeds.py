"""Seeds come from the run's, the attack and the frame. So two models meet the same randomness."""

import random
from zlib import crc32

import numpy as np
import torch

from lidar_gate.attacks.catalog import family_of


def generator(seed: int, attack: str, frame_id: str) -> np.random.Generator:
    # A corruption's severities share their luck, so that each is the one below it and more.
    name = family_of(attack)
    return np.random.default_rng([seed, *map(crc32, map(str.encode, (name, frame_id)))])


def seed_detector(seed: int, attack: str, frame_id: str) -> None:
    """A detector that samples its points then gives the same boxes on whichever worker."""
    value = int(generator(seed, attack, frame_id).integers(1 << 32))
    torch.manual_seed(value)
    np.random.seed(value)  # noqa: NPY002
    random.seed(value)
