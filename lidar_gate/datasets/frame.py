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


@dataclass(frozen=True)
class Sweeps:
    """How a detector wants earlier sweeps merged into a frame, where the dataset has them."""

    count: int | None = None
    """None for the dataset's usual number."""
    drops_close: bool = False
    """Leaves out an earlier sweep's points within 1 m of its sensor in both x and y."""
    pads: bool = False
    """A frame with no history stands in for its own sweeps."""


USUAL_SWEEPS = Sweeps()


class Dataset(Protocol):
    def scenes(self) -> Mapping[str, str]:
        """Each frame's id, and the scene that it belongs to."""

    def read(self, frame_id: str, sweeps: Sweeps = USUAL_SWEEPS) -> Frame: ...
