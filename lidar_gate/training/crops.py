"""Training samples: windows of simulated scenes."""

import math
from dataclasses import dataclass, replace

import torch
from numpy.random import Generator
from torch import Tensor

from lidar_gate.datasets.frame import Frame
from lidar_gate.detectors.specs import Grid
from lidar_gate.geometry.boxes import locate_points, rotate_xy
from lidar_gate.hardening import as_if_farther

_SHARE_AROUND_AN_OBJECT = 0.5


@dataclass(frozen=True)
class Sample:
    cloud: Tensor
    boxes: Tensor
    labels: Tensor
    points: Tensor
    """Per box, the points inside."""

    @classmethod
    def of(cls, frame: Frame) -> "Sample":
        cloud, boxes = torch.from_numpy(frame.cloud[:, :3].copy()), torch.from_numpy(frame.boxes)
        return cls(cloud, boxes, torch.from_numpy(frame.labels), locate_points(cloud, boxes).counts)

    def thinned(self) -> "Sample":
        return replace(self, cloud=as_if_farther(self.cloud, self.boxes))

    def somewhere_m(self, side_m: float, rng: Generator) -> Tensor:
        """The centre of a window that is worth learning from."""
        if len(self.boxes) and rng.random() < _SHARE_AROUND_AN_OBJECT:
            centre_m = self.boxes[rng.integers(len(self.boxes)), :2]
            return centre_m + centre_m.new_tensor(rng.uniform(-0.4, 0.4, 2) * side_m)
        range_m, bearing = rng.uniform(8, 48), rng.uniform(-0.6, 0.6)
        return self.cloud.new_tensor([math.cos(bearing), math.sin(bearing)]) * range_m

    def crop(self, centre_m: Tensor, grid: Grid, rng: Generator) -> "Sample":
        """What lies about a centre, slightly turned and half the time mirrored, on the grid."""
        low_m, high_m = torch.tensor(grid.min_m[:2]), torch.tensor(grid.max_m[:2])
        turn_rad, lift_m = torch.tensor(rng.uniform(-0.2, 0.2)), rng.normal(0, 0.1)
        mirror = self.cloud.new_tensor([1, rng.choice([-1, 1])])

        def moved(rows: Tensor, margin_m: float) -> tuple[Tensor, Tensor]:
            xy_m = rotate_xy(rows[:, :2] - centre_m, turn_rad) * mirror
            keep = (xy_m.abs() < (high_m - low_m) / 2 + margin_m).all(dim=1).nonzero()[:, 0]
            rows = rows.index_select(0, keep)
            rows[:, :2] = xy_m.index_select(0, keep) + (low_m + high_m) / 2
            rows[:, 2] += lift_m
            return rows, keep

        boxes, kept = moved(self.boxes, margin_m=2.0)
        boxes[:, 6] = (boxes[:, 6] + turn_rad) * mirror[1]
        # Real surfaces are rougher than simulated ones, so smoothness must not be what tells a car.
        cloud = moved(self.cloud, margin_m=0.0)[0]
        cloud += torch.randn_like(cloud) * rng.uniform(0, 0.03)
        return Sample(cloud, boxes, self.labels[kept], self.points[kept])
