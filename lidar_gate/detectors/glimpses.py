"""How a search may look at only some objects of a cloud. The verdict never does."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lidar_gate.detectors.nets.network import Network
from lidar_gate.geometry.boxes import rotate_xy


def has_windows(detector: Any) -> bool:
    """Windows bypass `predict` and `candidates`, so those must be the network's own."""
    return type(detector) is Network and not {"predict", "candidates"} & vars(detector).keys()


def spans_to_try(detector: Any) -> Sequence[float]:
    """How far around an object to look, in the detector's own measure, the least first."""
    if has_windows(detector):
        return detector.window_sides()
    return [float(detector.reach_m)] if getattr(detector, "reach_m", None) else []


def within_reach(cloud: Tensor, boxes: Tensor, reach_m: float) -> Tensor:
    if not len(cloud):
        return cloud
    xyz_m, keep = cloud.detach()[:, :3], torch.zeros_like(cloud[:, 0], dtype=torch.bool)
    for block in boxes.split(8):
        local_m = rotate_xy(xyz_m[:, None, :2] - block[:, :2], -block[:, 6])
        keep |= (local_m.abs() <= block[:, 3:5] / 2 + reach_m).all(dim=2).any(dim=1)
    # A detector may lay out its grid from the cloud's own corners.
    keep[torch.cat([xyz_m.argmin(dim=0), xyz_m.argmax(dim=0)])] = True
    return cloud[keep]
