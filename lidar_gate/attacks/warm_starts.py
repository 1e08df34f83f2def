"""Carries an edit over to another budget, and lets a search go on from it."""

import torch
from torch import Tensor

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.edits import Added, Edit, Moved, Removed
from lidar_gate.attacks.quotas import (
    Pools,
    clip_shifts,
    owner_caps,
    rank_in_owner,
    take_best,
    target_quotas,
)
from lidar_gate.attacks.scene import Scene


def refitted(edit: Edit, scene: Scene, last: Budget, budget: Budget) -> Edit:
    """Shifts grow or shrink with the budget. Of added or removed points, those that fit stay."""
    if isinstance(edit, Moved):
        factor = (budget.max_shift_m or 1) / (last.max_shift_m or 1)
        return Moved(clip_shifts(edit.shifts_m * factor, budget))
    owner = scene.membership.owner
    quotas = target_quotas(scene, owner_caps(scene, budget), scene.targets, budget.max_points)
    if isinstance(edit, Added):
        kept = take_best(torch.zeros_like(edit.sources), owner[edit.sources], quotas)
        return Added(edit.sources[kept], edit.shifts_m[kept])
    assert isinstance(edit, Removed)
    gone = edit.mask.nonzero()[:, 0]
    outwards_m = (scene.xyz_m[gone] * cut_normals(scene, edit)[owner[gone]]).sum(dim=1)
    kept = gone[take_best(outwards_m, owner[gone], quotas)]
    return Removed(torch.zeros_like(edit.mask).index_fill_(0, kept, True))


def cut_normals(scene: Scene, edit: Removed) -> Tensor:
    """Per object, the direction in which its removed points lie."""

    def centroids_m(among: Tensor) -> Tensor:
        owner = scene.membership.owner[among, None].expand(-1, 3)
        return scene.boxes[:, :3].scatter_reduce(
            0, owner, scene.xyz_m[among], "mean", include_self=False
        )

    owned = scene.membership.owner >= 0
    return torch.nn.functional.normalize(centroids_m(owned & edit.mask) - centroids_m(owned), dim=1)


def first_shifts_m(scene: Scene) -> Tensor:
    return scene.start.shifts_m if isinstance(scene.start, Moved) else torch.zeros_like(scene.xyz_m)


def first_removed(scene: Scene) -> Tensor:
    nothing = torch.zeros_like(scene.cloud[:, 0], dtype=torch.bool)
    return scene.start.mask if isinstance(scene.start, Removed) else nothing


def first_points(scene: Scene, owner: Tensor, fresh: Added) -> Added:
    """One point for each entry of `owner`: the start's as far as they go, and then fresh ones."""
    if not isinstance(start := scene.start, Added):
        return fresh
    known = Pools(
        torch.zeros_like(start.sources), scene.membership.owner[start.sources], len(scene.boxes)
    )
    rank = rank_in_owner(torch.zeros_like(owner), owner)
    entries = (rank < known.sizes[owner]).nonzero()[:, 0]
    taken = known.nth(owner[entries], rank[entries])
    return Added(
        fresh.sources.index_copy(0, entries, start.sources[taken]),
        fresh.shifts_m.index_copy(0, entries, start.shifts_m[taken]),
    )
