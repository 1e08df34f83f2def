"""One Waymo frame, whichever layout it was read from."""

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.datasets.clouds import UNUSED, XYZI, CloudFormat
from lidar_gate.datasets.frame import Frame, Sweeps, checked_boxes
from lidar_gate.errors import GateError

CLASSES = ("Car", "Pedestrian", "Cyclist", "Sign")
# mmdet3d's sixth column is a time in some versions, and a pixel's index in others.
CLOUDS = CloudFormat((*XYZI, "elongation", UNUSED), max_intensity=1, has_outliers=True)
_MOST_POINTS_AT_LEVEL_2 = 5


def refuse_sweeps(sweeps: Sweeps) -> None:
    if sweeps.count:
        raise GateError(f"the detector asks for {sweeps.count} sweeps, but Waymo is read with none")


def frame(
    where: str, cloud: tuple[Array, int], boxes: Array, labels: Array, points: Array, levels: Array
) -> Frame:
    """`points` and `levels` are per box, as labelled. A level of 0 is unset."""
    levels = np.where(levels > 0, levels, np.where(points > _MOST_POINTS_AT_LEVEL_2, 1, 2))
    # A box without points is never scored, and mmdet3d's converter leaves it out.
    kept = (labels >= 0) & (points > 0)
    extras = {"level": levels[kept].astype(np.int8)}
    return Frame(cloud[0], checked_boxes(where, boxes[kept]), labels[kept], extras, cloud[1])
