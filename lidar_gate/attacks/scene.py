"""What an attack is told about one frame."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from lidar_gate.arrays import Array
from lidar_gate.datasets.frame import USUAL_SENSOR, Sensor
from lidar_gate.detectors.protocol import Detections, Focus
from lidar_gate.geometry.boxes import Membership, locate_points
from lidar_gate.geometry.neighbours import Neighbours

if TYPE_CHECKING:
    from lidar_gate.attacks.edits import Edit


@dataclass(frozen=True)
class Scene:
    cloud: Tensor
    boxes: Tensor
    """The labelled objects of the classes under test."""
    labels: Tensor
    targets: Tensor
    """Per object, whether the detector finds it on the clean cloud."""
    clean: Detections
    """By falling score."""
    match_radius_m: float
    lost_below: float
    """An object is lost once nothing near it has this score."""
    point_range_m: Tensor | None
    """The `(2, 3)` corners of what the detector looks at, if it says."""
    rng: Generator
    sensor: Sensor = USUAL_SENSOR
    start: "Edit | None" = None
    """On a curve, the last budget's edit, fitted to this one. A search may go on from it."""
    _last_focus: dict[tuple[bool, ...], Focus] = field(default_factory=dict, init=False)

    @property
    def xyz_m(self) -> Tensor:
        return self.cloud[:, :3]

    @cached_property
    def membership(self) -> Membership:
        return locate_points(self.xyz_m, self.boxes)

    @cached_property
    def nearest_target(self) -> Tensor:
        """Per point, the target that it lies in, or else the one with the nearest centre."""
        targets, owner = self.targets.nonzero()[:, 0], self.membership.owner
        nearest = targets[Neighbours(self.boxes[targets, :2]).nearest(self.xyz_m[:, :2])]
        return torch.where((owner >= 0) & self.targets[owner], owner, nearest)

    def focus(self, objects: Tensor) -> Focus | None:
        """The same value for as long as the objects are the same."""
        if (chosen := tuple(objects.tolist())) not in self._last_focus:
            self._last_focus.clear()
            rows = objects.nonzero()[:, 0]
            self._last_focus[chosen] = Focus(self.boxes[rows], self.labels[rows])
        return self._last_focus[chosen] if any(chosen) else None

    def tensor(self, values: Array) -> Tensor:
        """Random numbers are drawn on the host, so that every device sees the same ones."""
        dtype = self.cloud.dtype if np.issubdtype(values.dtype, np.floating) else None
        return torch.as_tensor(values, dtype=dtype, device=self.cloud.device)

    def uniform(self, *shape: int) -> Tensor:
        return self.tensor(self.rng.random(shape))

    def normal(self, *shape: int) -> Tensor:
        return self.tensor(self.rng.standard_normal(shape))

    def directions(self, *shape: int) -> Tensor:
        return torch.nn.functional.normalize(self.normal(*shape, 3), dim=-1)
