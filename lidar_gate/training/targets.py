"""A batch's labels, and the cells of a head that should answer to them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from lidar_gate.detectors.specs import Grid
from lidar_gate.training.crops import Sample

_MIN_POINTS = 3
_POSITIVE_M = 0.6
_NEAR_M = 1.0


@dataclass(frozen=True)
class Near:
    """One entry for each cell that is near an object."""

    box: Tensor
    cloud: Tensor
    label: Tensor
    cell: Tensor
    visible: Tensor
    positive: Tensor

    @staticmethod
    def score_loss(logits: Tensor, near: tuple[Tensor, ...], positive: Tensor) -> Tensor:
        """Near an object a score is neither right nor wrong, unless it is one of the nearest."""
        weight, wanted = torch.ones_like(logits), torch.zeros_like(logits)
        nearest = tuple(index[positive] for index in near)
        weight[near] = 0
        weight[nearest] = wanted[nearest] = 1
        loss = functional.binary_cross_entropy_with_logits(logits, wanted, weight, reduction="sum")
        return loss / positive.sum().clamp(min=1)


class Targets:
    def __init__(self, samples: Sequence[Sample], grid: Grid) -> None:
        self._grid = grid
        self.boxes = torch.cat([sample.boxes for sample in samples])
        self.labels = torch.cat([sample.labels for sample in samples])
        self.visible = torch.cat([sample.points for sample in samples]) >= _MIN_POINTS
        self.clouds = torch.repeat_interleave(torch.tensor([len(each.boxes) for each in samples]))

    def cell_centres_m(self, features: Tensor) -> Tensor:
        rows, columns = features.shape[2:]
        cell_m = (self._grid.max_m[0] - self._grid.min_m[0]) / columns
        cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)
        return (cells + 0.5) * cell_m + torch.tensor(self._grid.min_m[:2])

    def near(self, features: Tensor) -> Near:
        gap_m = torch.cdist(self.boxes[:, :2], self.cell_centres_m(features))
        box, cell = (gap_m < _NEAR_M).nonzero().unbind(1)
        visible = self.visible[box]
        positive = visible & (gap_m[box, cell] < _POSITIVE_M)
        return Near(box, self.clouds[box], self.labels[box], cell, visible, positive)
