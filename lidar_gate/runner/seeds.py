"""Seeds come from the run's, the attack and the frame. So two models meet the same randomness."""

import random
from zlib import crc32

import numpy as np
import torch


def generator(seed: int, attack: str, frame_id: str) -> np.random.Generator:
    return np.random.default_rng([seed, *map(crc32, map(str.encode, (attack, frame_id)))])


def seed_detector(seed: int, attack: str, frame_id: str) -> None:
    """A detector that samples its points then gives the same boxes on whichever worker."""
    value = int(generator(seed, attack, frame_id).integers(1 << 32))
    torch.manual_seed(value)
    np.random.seed(value)  # noqa: NPY002
    random.seed(value)
