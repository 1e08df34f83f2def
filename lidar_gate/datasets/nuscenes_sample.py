"""One nuScenes frame as an index describes it, whether the raw tables or mmdet3d's infos."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lidar_gate.arrays import Array

CLASSES = (
    *("car", "truck", "bus", "trailer", "construction_vehicle"),
    *("pedestrian", "motorcycle", "bicycle", "traffic_cone", "barrier"),
)


@dataclass(frozen=True)
class Scan:
    file: str
    """Relative to the data root."""
    time_s: float
    key_from_scan: Array
    """4 x 4, into the key frame's LiDAR frame."""


@dataclass(frozen=True)
class Sample:
    scans: Sequence[Scan]
    """The key frame, then the earlier sweeps from the nearest back."""
    boxes: Array
    labels: Array
    """Indices into `CLASSES`, or -1 for the categories that are not part of the task."""
    has_returns: Array
    """Per box, whether any LiDAR or radar return lies in it."""
    velocities_mps: Array
    """Per box, x and y in the LiDAR frame. Not a number where it is unknown."""
    level_from_lidar: Array
    """3 x 4, to the map's axes about the vehicle, where the official evaluator measures."""
    attributes: Array | None = None
    level_bike_racks: Array = field(default_factory=lambda: np.zeros((0, 7)))
