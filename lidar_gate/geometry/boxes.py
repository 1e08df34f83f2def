"""Box corners, and which points lie in which box."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lidar_gate.geometry.constants import constant
from lidar_gate.geometry.neighbours import pairs_within


def rotate_xy(xy: Tensor, yaw_rad: Tensor) -> Tensor:
    """Turn `(..., 2)` vectors counter-clockwise."""
    cos, sin = yaw_rad.cos(), yaw_rad.sin()
    x, y = xy.unbind(-1)
    return torch.stack([cos * x - sin * y, sin * x + cos * y], dim=-1)


def corner_offsets_xy(size_m: Tensor, yaw_rad: Tensor) -> Tensor:
    """The `(..., 4, 2)` footprint corners about the centre, counter-clockwise."""
    halves = constant(((0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (0.5, -0.5)), size_m)
    return rotate_xy(halves * size_m[..., None, :2], yaw_rad[..., None])


def footprint_radius_m(boxes: Tensor) -> Tensor:
    return boxes[:, 3:5].norm(dim=1) / 2


def grown(boxes: Tensor, margin_m: float) -> Tensor:
    return boxes + 2 * margin_m * constant((0, 0, 0, 1, 1, 1, 0), boxes)


@dataclass(frozen=True)
class Membership:
    """Where the points of a cloud lie among some boxes."""

    owner: Tensor
    """Per point, its box or -1. Of two boxes, it is the one that it lies deeper in."""
    scale: Tensor
    """Per point, how far its box can shrink about its centre and still hold it, or infinity."""
    counts: Tensor
    """Per box, the points inside, shared ones included."""


def locate_points(xyz_m: Tensor, boxes: Tensor) -> Membership:
    point, box = pairs_within(xyz_m[:, :2], boxes[:, :2], footprint_radius_m(boxes) + 0.01)
    offset_m = xyz_m[point, :3] - boxes[box, :3]
    local_m = torch.cat([rotate_xy(offset_m[:, :2], -boxes[box, 6]), offset_m[:, 2:]], dim=1)
    pair_scale = (2 * local_m.abs() / boxes[box, 3:6]).amax(dim=1)
    inside = pair_scale <= 1
    point, box, pair_scale = point[inside], box[inside], pair_scale[inside]

    scale = xyz_m.new_full((len(xyz_m),), torch.inf).scatter_reduce(0, point, pair_scale, "amin")
    deepest = pair_scale == scale[point]
    owner = box.new_full((len(xyz_m),), -1).scatter_reduce(0, point[deepest], box[deepest], "amax")
    return Membership(owner, scale, torch.bincount(box, minlength=len(boxes)))
