"""Rotated overlaps, vectorised and differentiable in all seven values of both boxes."""

from collections.abc import Callable

import torch
from torch import Tensor

from lidar_gate.geometry.boxes import corner_offsets_xy, footprint_radius_m, rotate_xy

_TINY = 1e-12


def footprint_overlap_m2(a: Tensor, b: Tensor) -> Tensor:
    """The area shared by the footprints of `(P, 7)` pairs of boxes.

    Clamping a's outline into b's rectangle gives a polygon that encloses exactly the overlap.
    Unlike polygon clipping this never asks whether a corner is inside, so equal and touching
    boxes are no special case.
    """
    centre = rotate_xy(a[:, :2] - b[:, :2], -b[:, 6])
    start = centre[:, None] + corner_offsets_xy(a[:, 3:5], a[:, 6] - b[:, 6])
    edge = start.roll(-1, dims=1) - start
    half = b[:, None, 3:5] / 2

    # A clamped edge bends where the edge crosses the line of one of b's four sides.
    rounding = 10 * torch.finfo(a.dtype).eps
    run = torch.where(edge.abs() < rounding, 1.0, edge)
    bends = torch.cat([(half - start) / run, (-half - start) / run], dim=-1)
    bends = torch.cat([torch.zeros_like(bends[..., :1]), bends], dim=-1).clamp(0, 1).sort().values
    outline = (start[:, :, None] + bends[..., None] * edge[:, :, None]).flatten(1, 2)

    x, y = torch.minimum(torch.maximum(outline, -half), half).unbind(-1)
    area_m2 = (x * y.roll(-1, dims=1) - y * x.roll(-1, dims=1)).sum(dim=1) / 2
    # Boxes that are apart must get exactly 0, though rounding leaves the sum a little off.
    return area_m2 * (area_m2 > rounding * b[:, 3] * b[:, 4])


def _ratio(shared: Tensor, size_a: Tensor, size_b: Tensor) -> Tensor:
    return (shared / (size_a + size_b - shared).clamp(min=_TINY)).clamp(max=1)


def iou_bev(a: Tensor, b: Tensor) -> Tensor:
    return _ratio(footprint_overlap_m2(a, b), a[:, 3] * a[:, 4], b[:, 3] * b[:, 4])


def iou_3d(a: Tensor, b: Tensor) -> Tensor:
    top_m = torch.minimum(a[:, 2] + a[:, 5] / 2, b[:, 2] + b[:, 5] / 2)
    bottom_m = torch.maximum(a[:, 2] - a[:, 5] / 2, b[:, 2] - b[:, 5] / 2)
    shared_m3 = footprint_overlap_m2(a, b) * (top_m - bottom_m).clamp(min=0)
    return _ratio(shared_m3, a[:, 3] * a[:, 4] * a[:, 5], b[:, 3] * b[:, 4] * b[:, 5])


def centre_gaps_m(a: Tensor, b: Tensor) -> Tensor:
    """The `(A, B)` distances in xy, without a gradient."""
    return (a[:, None, :2].detach() - b[None, :, :2].detach()).norm(dim=-1)


def may_touch(a: Tensor, b: Tensor) -> Tensor:
    return centre_gaps_m(a, b) < footprint_radius_m(a)[:, None] + footprint_radius_m(b)


def iou_matrix(a: Tensor, b: Tensor, iou: Callable[[Tensor, Tensor], Tensor] = iou_3d) -> Tensor:
    """The `(A, B)` overlaps. Only pairs that are near enough to touch are computed."""
    row, column = may_touch(a, b).nonzero().unbind(1)
    return a.new_zeros(len(a), len(b)).index_put((row, column), iou(a[row], b[column]))
