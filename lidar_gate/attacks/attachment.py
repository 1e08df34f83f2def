"""Attachment (PA): add points. After Chen et al.'s IoU-S attack."""

from functools import partial

import torch

from lidar_gate.attacks.adam import AdamShifts
from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.descent import NormalisedMomentum, descend
from lidar_gate.attacks.edits import Added, Edit
from lidar_gate.attacks.lidattack import redraw_points
from lidar_gate.attacks.objectives import iou_s, presence_of_standing, saliency
from lidar_gate.attacks.queries import Gradient, Search
from lidar_gate.attacks.quotas import Pools, owner_caps, take_best, target_quotas
from lidar_gate.attacks.scene import Scene
from lidar_gate.geometry.neighbours import Neighbours


def standard(scene: Scene, budget: Budget) -> Search[Edit]:
    assert budget.max_shift_m is not None
    slope = yield Gradient(
        scene.cloud,
        partial(presence_of_standing, scene=scene, among=scene.targets),
        scene.focus(scene.targets),
    )
    quotas = target_quotas(scene, owner_caps(scene, budget), scene.targets, budget.max_points)
    owner = torch.repeat_interleave(quotas)
    pools = Pools(saliency(slope.gradient), scene.membership.owner, len(scene.boxes))
    start = Added(pools.best(owner), budget.max_shift_m * scene.directions(len(owner)))
    # No gradient shows what a newly filled voxel would do, so trial and error places the points.
    start = yield from redraw_points(scene, budget, owner, start)
    rule = NormalisedMomentum(budget.max_shift_m, budget.steps, stride=0.5)
    edit = partial(Added, start.sources)
    return (yield from descend(scene, edit, owner, start.shifts_m, budget.steps, rule))


def paper(scene: Scene, budget: Budget) -> Search[Edit]:
    loss = partial(iou_s, scene=scene)
    slope = yield Gradient(scene.cloud, loss)
    caps = owner_caps(scene, budget)
    sources = take_best(saliency(slope.gradient), scene.membership.owner, caps, budget.max_points)
    clean = Neighbours(scene.xyz_m)
    shifts = AdamShifts(1e-7 * scene.normal(len(sources), 3), budget)
    for _ in range(budget.steps):
        slope = yield Gradient(Added(sources, shifts.snapshot_m()).apply(scene.cloud), loss)
        if not len(slope.candidates.scores):
            break
        distance = clean.chamfer_m2(scene.xyz_m[sources] + shifts.value_m)
        shifts.step(slope.gradient[: len(sources), :3], distance)
    return Added(sources, shifts.snapshot_m())
