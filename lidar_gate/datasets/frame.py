"""What every dataset gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from lidar_gate.arrays import Array

MAX_POINTS = 5_000_000
MAX_BOXES = 5_000


@dataclass(frozen=True)
class Frame:
    cloud: Array
    """float32 `(N, C)`: x, y, z in the LiDAR frame, intensity, then the dataset's own columns."""
    boxes: Array
    """float32 `(G, 7)` labelled boxes."""
    labels: Array
    """Indices into the dataset's classes."""
    extras: Mapping[str, Array]
    """What only the dataset's own AP needs."""
    dropped_points: int = 0
    """Points of the file that were not finite."""


class Dataset(Protocol):
    def scenes(self) -> Mapping[str, str]:
        """Each frame's id, and the scene that it belongs to."""

    def read(self, frame_id: str) -> Frame: ...
