"""Perturbation (PB): move the points. After Chen et al.'s IoU-S attack."""

import math
from functools import partial

import torch
from torch import Tensor

from lidar_gate.attacks.adam import AdamShifts
from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.descent import NormalisedMomentum, descend
from lidar_gate.attacks.edits import Edit, Moved
from lidar_gate.attacks.objectives import iou_s, logit, peak_scores, standing
from lidar_gate.attacks.queries import Gradient, Predict, Search
from lidar_gate.attacks.quotas import clip_shifts
from lidar_gate.attacks.scene import Scene
from lidar_gate.attacks.warm_starts import first_shifts_m
from lidar_gate.geometry.boxes import grown, locate_points
from lidar_gate.geometry.neighbours import Neighbours

# In logits. A smaller gain is not worth starting at the edge of the budget.
_WORTH_SNAPPING = 0.5
_SURROUNDINGS_M = 1.5


def standard(scene: Scene, budget: Budget) -> Search[Edit]:
    assert budget.max_shift_m is not None
    owner, snapped_m = scene.nearest_target, _to_lattice(scene, budget)
    (found,) = yield Predict([Moved(snapped_m).apply(scene.cloud)], scene.focus(scene.targets))
    before, after = (logit(peak_scores(each, scene)) for each in (scene.clean, found))
    helps = before - after > _WORTH_SNAPPING
    if scene.start is not None:
        helps &= ~standing(found, scene)
    start_m = torch.where(helps[owner, None], snapped_m, first_shifts_m(scene))
    rule = NormalisedMomentum(budget.max_shift_m, budget.steps, stride=0.5)
    return (yield from descend(scene, Moved, owner, start_m, budget.steps, rule))


def _to_lattice(scene: Scene, budget: Budget) -> Tensor:
    """Gathers the objects' points on the coarsest lattice in reach. No gradient leads there."""
    assert budget.max_shift_m is not None
    spacing_m = 2 * budget.max_shift_m / math.sqrt(3)
    near = locate_points(scene.xyz_m, grown(scene.boxes[scene.targets], _SURROUNDINGS_M)).owner >= 0
    shifts_m = (scene.xyz_m / spacing_m).round() * spacing_m - scene.xyz_m
    return clip_shifts(shifts_m * near[:, None], budget)


def paper(scene: Scene, budget: Budget) -> Search[Edit]:
    clean = Neighbours(scene.xyz_m)
    shifts = AdamShifts(0.01 * scene.uniform(len(scene.cloud), 3), budget)
    kept, lowest = Moved(shifts.snapshot_m()), math.inf
    for _ in range(budget.steps):
        edit = Moved(shifts.snapshot_m())
        slope = yield Gradient(edit.apply(scene.cloud), partial(iou_s, scene=scene))
        moved_m = scene.xyz_m + shifts.value_m
        distance = (
            clean.chamfer_m2(moved_m)
            + Neighbours(moved_m).chamfer_m2(scene.xyz_m)
            + (shifts.value_m.square().sum() + 1e-4).sqrt()
        )
        if (total := float(slope.loss + distance.detach())) < lowest:
            kept, lowest = edit, total
        if not len(slope.candidates.scores):
            break
        shifts.step(slope.gradient[:, :3], distance)
    return kept
