"""Detachment (PD): remove points. After Chen et al.'s IoU-S attack."""

import math
from functools import partial

import torch
from torch import Tensor

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.descent import BestStates
from lidar_gate.attacks.edits import Edit, Removed
from lidar_gate.attacks.objectives import iou_s, presence_of_standing, saliency, standing
from lidar_gate.attacks.queries import Gradient, Predict, Search
from lidar_gate.attacks.quotas import count_by_owner, owner_caps, take_best, target_quotas
from lidar_gate.attacks.scene import Scene


def standard(scene: Scene, budget: Budget) -> Search[Edit]:
    owner = scene.membership.owner
    removed = torch.zeros_like(owner, dtype=torch.bool)
    best = BestStates(scene, owner, removed)
    for rounds_left in range(budget.steps, 0, -1):
        kept = (~removed).nonzero()[:, 0]
        slope = yield Gradient(scene.cloud[kept], partial(presence_of_standing, scene=scene))
        best.offer(removed, slope.candidates)
        total = None if budget.max_points is None else budget.max_points - int(removed.sum())
        caps = _caps_left(scene, budget, removed)
        quotas = target_quotas(scene, caps, standing(slope.candidates, scene), total)
        if not quotas.any():
            return Removed(best.state)
        on_object = owner[kept] >= 0
        kept = kept[on_object]
        worth = _worth(scene.cloud[kept], slope.gradient[on_object])
        chosen = take_best(worth, owner[kept], -(-quotas // rounds_left))
        removed = removed.index_fill(0, kept[chosen], True)
    (found,) = yield Predict([Removed(removed).apply(scene.cloud)])
    best.offer(removed, found)
    return Removed(best.state)


def _worth(points: Tensor, gradient: Tensor) -> Tensor:
    return saliency(gradient)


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
