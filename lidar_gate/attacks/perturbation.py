"""Perturbation (PB): move the points. After Chen et al.'s IoU-S attack."""

import math
from functools import partial

import torch

from lidar_gate.attacks.adam import AdamShifts
from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.descent import NormalisedMomentum, descend
from lidar_gate.attacks.edits import Edit, Moved
from lidar_gate.attacks.objectives import iou_s
from lidar_gate.attacks.queries import Gradient, Search
from lidar_gate.attacks.scene import Scene
from lidar_gate.geometry.neighbours import Neighbours


def standard(scene: Scene, budget: Budget) -> Search[Edit]:
    assert budget.max_shift_m is not None
    rule = NormalisedMomentum(budget.max_shift_m, budget.steps, stride=0.5)
    start_m = torch.zeros_like(scene.xyz_m)
    return descend(scene, Moved, scene.nearest_target, start_m, budget.steps, rule)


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
