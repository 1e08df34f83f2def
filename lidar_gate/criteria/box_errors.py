"""How far each detection is from its object."""

import numpy as np

from lidar_gate.arrays import Array


def translation_m(truth: Array, found: Array) -> Array:
    return np.linalg.norm(truth[:, :2] - found[:, :2], axis=1)


def scale(truth: Array, found: Array) -> Array:
    """One minus the IoU that the boxes would have with the same centre and heading."""
    shared_m3 = np.minimum(truth[:, 3:6], found[:, 3:6]).prod(axis=1)
    return 1 - shared_m3 / (truth[:, 3:6].prod(axis=1) + found[:, 3:6].prod(axis=1) - shared_m3)


def yaw_rad(truth: Array, found: Array) -> Array:
    return np.abs((truth[:, 6] - found[:, 6] + np.pi) % (2 * np.pi) - np.pi)
