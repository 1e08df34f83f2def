"""Rigid transforms, as 4 x 4 matrices that are named TO_from_FROM."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lidar_gate.arrays import Array


def pose(rotation: Any, translation: Any) -> Array:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation, translation
    return matrix


def rotation(wxyz: Sequence[float]) -> Array:
    # Not scipy's, which takes longer to import than listing the tests may.
    w, x, y, z = np.array(wxyz) / np.linalg.norm(wxyz)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + 2 * w * cross + 2 * cross @ cross


def transform(matrix: Array, xyz_m: Array) -> Array:
    return xyz_m @ matrix[:3, :3].T + matrix[:3, 3]


def rigid(matrix: Any) -> Array:
    """A stored matrix, which must be a turn and a shift."""
    values = np.array(matrix, dtype=float).reshape(-1, 4)
    turn = values[:3, :3]
    if not (np.isfinite(values).all() and np.allclose(turn @ turn.T, np.eye(3), atol=0.01)):
        raise ValueError("a pose is not a finite rotation and translation")
    return pose(turn, values[:3, 3])
