"""Non-end-to-end (NE): move the points to push a feature map one fixed way. After Long et al.

The direction is the one that lowers the objects' presence, so the head is run only once.
"""

from functools import partial

import torch
from torch import Tensor

from lidar_gate.attacks.adam import AdamShifts
from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.descent import NormalisedMomentum
from lidar_gate.attacks.edits import Edit, Moved
from lidar_gate.attacks.objectives import presence
from lidar_gate.attacks.queries import GradientAtFeatures, GradientFromFeatures, Search
from lidar_gate.attacks.scene import Scene
from lidar_gate.attacks.warm_starts import first_shifts_m
from lidar_gate.detectors.protocol import Focus
from lidar_gate.geometry.neighbours import Neighbours


def _direction(scene: Scene, objects: Tensor, focus: Focus | None = None) -> GradientAtFeatures:
    return GradientAtFeatures(scene.cloud, partial(presence, scene=scene, objects=objects), focus)


def standard(scene: Scene, budget: Budget) -> Search[Edit]:
    assert budget.max_shift_m is not None
    focus = scene.focus(scene.targets)
    weights = yield _direction(scene, scene.targets, focus)
    rule = NormalisedMomentum(budget.max_shift_m, budget.steps, stride=1.0)
    shifts_m = first_shifts_m(scene)
    for step in range(budget.steps):
        gradient = yield GradientFromFeatures(Moved(shifts_m).apply(scene.cloud), weights, focus)
        shifts_m = rule(shifts_m, gradient, step)
    return Moved(shifts_m)


def paper(scene: Scene, budget: Budget) -> Search[Edit]:
    direction = yield _direction(scene, torch.ones_like(scene.targets))
    weights = torch.nn.functional.normalize(direction, dim=0, eps=1e-12)
    clean = Neighbours(scene.xyz_m)
    shifts = AdamShifts(0.3 * scene.normal(len(scene.cloud), 3), budget)
    for _ in range(budget.steps):
        cloud = Moved(shifts.snapshot_m()).apply(scene.cloud)
        gradient = yield GradientFromFeatures(cloud, weights)
        shifts.step(gradient[:, :3], clean.chamfer_m2(scene.xyz_m + shifts.value_m))
        if scene.point_range_m is not None:
            # A point that began outside the range is not dragged into it.
            low_m, high_m = scene.point_range_m[:, None] - scene.xyz_m
            shifts.value_m.detach().clamp_(low_m.clamp(max=0), high_m.clamp(min=0))
    return Moved(shifts.snapshot_m())
