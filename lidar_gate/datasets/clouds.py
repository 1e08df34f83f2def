"""Point cloud files."""

from pathlib import Path

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.datasets.frame import MAX_POINTS
from lidar_gate.errors import GateError
from lidar_gate.files import read_bytes


def read_bin(path: Path, columns: int, max_intensity: float) -> tuple[Array, int]:
    """The finite points of a headerless float32 file, and how many others it held."""
    data = read_bytes(path, MAX_POINTS * columns * 4)
    if len(data) % (columns * 4):
        raise GateError(
            f"{path}: {len(data):,} bytes is not a whole number of points with {columns} float32 "
            "columns; the file is cut off or has another column count"
        )
    stored = np.frombuffer(data, dtype="<f4").reshape(-1, columns)
    cloud = stored[np.isfinite(stored).all(axis=1)]
    intensity = cloud[:, 3]
    if len(cloud) and (intensity.min() < 0 or intensity.max() > max_intensity):
        raise GateError(
            f"{path}: intensity runs from {intensity.min():g} to {intensity.max():g}, but this "
            f"dataset's scale is 0 to {max_intensity:g}; the scale or the column count is wrong"
        )
    return cloud, len(stored) - len(cloud)
