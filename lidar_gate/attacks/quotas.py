"""Spending a budget: how far points move, and how many of each object's are edited.

A per-object tensor has one more entry than there are objects. The last is for points outside
every object, whose owner is -1.
"""

from dataclasses import replace

import torch
from torch import Tensor

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.scene import Scene
from lidar_gate.geometry.boxes import grown

_UNLIMITED = 1 << 40
_MARGIN_M = 0.5


def clip_shifts(shifts_m: Tensor, budget: Budget) -> Tensor:
    if budget.max_shift_m is None:
        return shifts_m
    return shifts_m * (budget.max_shift_m / shifts_m.norm(dim=-1, keepdim=True)).clamp(max=1)


def count_by_owner(owner: Tensor, objects: int) -> Tensor:
    return torch.bincount(owner % (objects + 1), minlength=objects + 1)


def owner_caps(scene: Scene, budget: Budget) -> Tensor:
    """How many points may be added or removed. A bound per object rules out all other points."""
    points = count_by_owner(scene.membership.owner, len(scene.boxes))
    if budget.max_share is not None:
        # On the host for float64, where 0.7 of 10 points is 7 and not 6.
        caps = (points.cpu().double() * budget.max_share + 1e-9).long().to(points.device)
    elif budget.points_per_object is not None:
        caps = (points > 0) * budget.points_per_object
    else:
        return torch.full_like(points, _UNLIMITED)
    caps[-1] = 0
    return caps


def share_out(wanted: Tensor, cost: Tensor, total: int | None) -> Tensor:
    """Cut per-object counts down to a total, serving the cheapest objects in full."""
    if total is None:
        return wanted
    order = cost.argsort(stable=True)
    spent_before = wanted[order].cumsum(0) - wanted[order]
    return torch.minimum(wanted, (total - spent_before).clamp(min=0)[order.argsort()])


def target_quotas(scene: Scene, caps: Tensor, targets: Tensor, total: int | None) -> Tensor:
    """The caps of the given objects, within a total that goes to the sparsest ones first."""
    points = count_by_owner(scene.membership.owner, len(scene.boxes))
    return share_out(caps * torch.nn.functional.pad(targets, (0, 1)), points, total)


def within_reach_of(scene: Scene, budget: Budget) -> Scene:
    """With no bound per object, the points just outside a box are that object's to edit too.

    Some detectors still see an object in those.
    """
    if budget.max_share or budget.points_per_object:
        return scene
    return replace(scene, boxes=grown(scene.boxes, _MARGIN_M))


def owners_of_added(scene: Scene, budget: Budget) -> Tensor:
    """For each point to add, its object. With no bound per object, all get alike."""
    alike = -(-(budget.max_points or 0) // int(scene.targets.sum()))
    each = budget.model_copy(update={"points_per_object": budget.points_per_object or alike})
    quotas = target_quotas(scene, owner_caps(scene, each), scene.targets, budget.max_points)
    return torch.repeat_interleave(quotas)


def rank_in_owner(priority: Tensor, owner: Tensor) -> Tensor:
    """Per point, how many of its owner's points come before it, by falling priority."""
    order = priority.argsort(descending=True, stable=True)
    sorted_owner, by_owner = owner[order].sort(stable=True)
    rank = torch.arange(len(owner), device=owner.device)
    rank -= torch.searchsorted(sorted_owner, sorted_owner)
    return torch.empty_like(rank).index_copy_(0, order[by_owner], rank)


def take_best(priority: Tensor, owner: Tensor, caps: Tensor, total: int | None = None) -> Tensor:
    """The indices of the points of highest priority, within each owner's cap and the total."""
    allowed = (rank_in_owner(priority, owner) < caps[owner]).nonzero()[:, 0]
    return allowed[priority[allowed].argsort(descending=True, stable=True)][:total]


class Pools:
    """Each owner's points, by falling priority, to draw from with replacement."""

    def __init__(self, priority: Tensor, owner: Tensor, objects: int) -> None:
        order = priority.argsort(descending=True, stable=True)
        self._points = order[(owner[order] % (objects + 1)).argsort(stable=True)]
        self.sizes = count_by_owner(owner, objects)
        self._starts = self.sizes.cumsum(0) - self.sizes

    def nth(self, owner: Tensor, rank: Tensor) -> Tensor:
        return self._points[self._starts[owner] + rank % self.sizes[owner]]

    def best(self, owner: Tensor) -> Tensor:
        """One point for each entry, all different as long as its owner has enough."""
        return self.nth(owner, rank_in_owner(torch.zeros_like(owner), owner))
