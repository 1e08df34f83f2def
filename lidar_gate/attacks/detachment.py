"""Detachment (PD): remove points. After Chen et al.'s IoU-S attack."""

import math
from functools import partial

import torch
from torch import Tensor

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.descent import BestStates
from lidar_gate.attacks.edits import Edit, Removed
from lidar_gate.attacks.objectives import (
    iou_s,
    peak_scores,
    presence_of_standing,
    saliency,
)
from lidar_gate.attacks.queries import Gradient, Predict, Search
from lidar_gate.attacks.quotas import (
    count_by_owner,
    owner_caps,
    take_best,
    target_quotas,
    within_reach_of,
)
from lidar_gate.attacks.scene import Scene
from lidar_gate.attacks.warm_starts import cut_normals, first_removed

_FIRST_CUTS = [(0, 0, 1), (0, 0, -1), (1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)]
_CUT_WOBBLE = 0.4


def standard(scene: Scene, budget: Budget) -> Search[Edit]:
    """Two searches, since saliency is the stronger on some detectors and cutting on others."""
    scene = within_reach_of(scene, budget)
    best = BestStates(scene, scene.membership.owner, first_removed(scene))
    yield from _by_saliency(scene, budget, best)
    yield from _by_cuts(scene, budget, best)
    return Removed(best.state)


def _by_saliency(scene: Scene, budget: Budget, best: BestStates) -> Search[None]:
    owner, removed = scene.membership.owner, best.state
    for rounds_left in range(budget.steps, 0, -1):
        kept = (~removed).nonzero()[:, 0]
        seen = best.standing
        loss = partial(presence_of_standing, scene=scene, among=seen)
        slope = yield Gradient(scene.cloud[kept], loss, scene.focus(seen))
        best.offer(removed, slope.candidates, seen)
        quotas = _quotas(scene, budget, removed, best.standing)
        if not quotas.any():
            break
        chosen = take_best(saliency(slope.gradient), owner[kept], -(-quotas // rounds_left))
        removed = removed.index_fill(0, kept[chosen], True)
    (found,) = yield Predict([Removed(removed).apply(scene.cloud)])
    best.confirm(found)
    best.offer(removed, found, best.standing)


def _by_cuts(scene: Scene, budget: Budget, best: BestStates) -> Search[None]:
    """Slice off one side of each object. No gradient shows what an emptied voxel would do."""
    owner, left = scene.membership.owner, best.standing
    settled = best.state & ~left[owner]
    quotas = _quotas(scene, budget, settled, left)
    # Under max_points this may share out the budget anew, and the two ways must not be mixed.
    if (count_by_owner(owner[best.state & ~settled], len(left)) > quotas).any():
        best.forget(left)
    on_object = (quotas[owner] > 0).nonzero()[:, 0]
    xyz_m, owner = scene.xyz_m[on_object], owner[on_object]
    best_normals = torch.zeros_like(scene.boxes[:, :3])
    lowest = torch.full_like(scene.boxes[:, 0], torch.inf)
    first = [xyz_m.new_tensor(cut).expand_as(best_normals) for cut in _FIRST_CUTS]
    if isinstance(scene.start, Removed):
        first = [cut_normals(scene, scene.start)]
    for attempt in range(budget.steps):
        if not (best.standing & (quotas[:-1] > 0)).any():
            return
        if attempt < len(first):
            normals = first[attempt]
        else:
            normals = best_normals + _CUT_WOBBLE * scene.normal(len(left), 3)
        chosen = take_best((xyz_m * normals[owner]).sum(dim=1), owner, quotas)
        removed = settled.index_fill(0, on_object[chosen], True)
        seen = best.standing
        (found,) = yield Predict([Removed(removed).apply(scene.cloud)], scene.focus(seen))
        best.offer(removed, found, seen)
        peak = peak_scores(found, scene)
        best_normals = torch.where((peak < lowest)[:, None], normals, best_normals)
        lowest = torch.minimum(lowest, peak)


def _quotas(scene: Scene, budget: Budget, removed: Tensor, objects: Tensor) -> Tensor:
    total = None if budget.max_points is None else budget.max_points - int(removed.sum())
    left = count_by_owner(scene.membership.owner[~removed], len(scene.boxes))
    caps = torch.minimum(_caps_left(scene, budget, removed), left)
    return target_quotas(scene, caps, objects, total)


def paper(scene: Scene, budget: Budget) -> Search[Edit]:
    assert budget.max_points is not None
    owner = scene.membership.owner
    removed = torch.zeros_like(owner, dtype=torch.bool)
    per_round = math.ceil(budget.max_points / budget.steps)
    for spent in range(0, min(budget.max_points, len(owner)), per_round):
        kept = (~removed).nonzero()[:, 0]
        slope = yield Gradient(scene.cloud[kept], partial(iou_s, scene=scene))
        if not len(slope.candidates.scores):
            break
        caps, count = _caps_left(scene, budget, removed), min(per_round, budget.max_points - spent)
        removed[kept[take_best(saliency(slope.gradient), owner[kept], caps, count)]] = True
    return Removed(removed)


def _caps_left(scene: Scene, budget: Budget, removed: Tensor) -> Tensor:
    spent = count_by_owner(scene.membership.owner[removed], len(scene.boxes))
    return owner_caps(scene, budget) - spent
