"""What every dataset gives."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.errors import GateError

MAX_POINTS = 5_000_000
MAX_BOXES = 5_000
MAX_REACH_M = 1e7


@dataclass(frozen=True)
class Frame:
    cloud: Array
    """float32 `(N, C)`: x, y, z in the LiDAR frame, intensity, then the dataset's own columns."""
    boxes: Array
    """float32 `(G, 7)` labelled boxes."""
    labels: Array
    """Indices into the dataset's classes."""
    extras: Mapping[str, Array] = field(default_factory=dict)
    """What only the dataset's own scores need."""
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


@dataclass(frozen=True)
class Sensor:
    """What the corruptions need to know of the LiDAR. By default, KITTI's HDL-64E."""

    origin_m: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """In the frame of the clouds."""
    beam_spacing_deg: float = 0.42


USUAL_SENSOR = Sensor()


class Dataset(ABC):
    """Opened once in a run, then pickled for the workers."""

    layout = "its own layout"
    """What was found on disk, in words."""

    @abstractmethod
    def scenes(self) -> Mapping[str, str]:
        """Each frame's id, in the order of recording, and the scene that it belongs to."""

    @abstractmethod
    def read(self, frame_id: str, sweeps: Sweeps = USUAL_SWEEPS) -> Frame: ...

    def narrow(self, frame_ids: Collection[str]) -> None:  # noqa: B027
        """Only these frames will be read, so a large index can shrink to what they need."""


def checked_boxes(where: object, boxes: Array) -> Array:
    if len(boxes) > MAX_BOXES:
        raise GateError(f"{where}: more than the limit of {MAX_BOXES:,} boxes")
    if not (np.abs(boxes) < MAX_REACH_M).all():
        raise GateError(f"{where}: a box is not finite, or lies absurdly far away")
    if not (boxes[:, 3:6] > 0).all():
        raise GateError(f"{where}: a box's length, width and height must be above zero")
    return boxes.astype(np.float32)


def lifted(standing: Array) -> Array:
    """Boxes about their centre, from boxes whose z is their floor."""
    return standing + standing[:, 5:6] / 2 * np.eye(7)[2]


def sums_agree(ours: Sequence[float], theirs: Sequence[float]) -> Array:
    """For each of a frame's number of points, sum over the cloud, and sum over the labels."""
    # Another CPU may round a simulated or transformed point differently.
    return np.isclose(ours, theirs, rtol=[2e-4, 2e-4, 1e-6], atol=[0, 1e-5, 0.02])
