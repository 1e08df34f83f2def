"""Greedy non-maximum suppression, a round of winners at a time instead of a box at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from lidar_gate.geometry.iou import iou_bev, may_touch


def suppress(rivals: Tensor, clash: Callable[[Tensor, Tensor], Tensor] | None = None) -> Tensor:
    """Which boxes survive, given in order of falling score.

    `rivals[i, j]` says that box i suppresses box j; with `clash`, only that it might, and `clash`
    is asked about those pairs of indices whose first box is known to survive.
    """
    better, worse = rivals.triu(1).nonzero().unbind(1)
    alive = rivals.new_ones(len(rivals))
    while len(better):
        threatened = torch.zeros_like(alive).index_fill_(0, worse, True)
        settled = ~threatened[better]
        winner, victim = better[settled], worse[settled]
        alive[victim if clash is None else victim[clash(winner, victim)]] = False
        still_open = ~settled & alive[better] & alive[worse]
        better, worse = better[still_open], worse[still_open]
    return alive


def rotated_nms(boxes: Tensor, max_iou: float, groups: Tensor | None = None) -> Tensor:
    """Which boxes survive among those of their group, given in order of falling score."""
    if groups is None:
        return suppress(may_touch(boxes, boxes), lambda i, j: iou_bev(boxes[i], boxes[j]) > max_iou)
    alive = torch.zeros_like(groups, dtype=torch.bool)
    for group in groups.unique():
        alive[groups == group] = rotated_nms(boxes[groups == group], max_iou)
    return alive
