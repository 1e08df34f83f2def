"""Projected gradient descent (Madry et al.): signed steps inside a cube about each point."""

import math
from functools import partial

import torch
from torch import Tensor

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.descent import StepRule, descend
from lidar_gate.attacks.edits import Edit, Moved
from lidar_gate.attacks.objectives import best_overlap_scores
from lidar_gate.attacks.queries import Gradient, Search
from lidar_gate.attacks.scene import Scene
from lidar_gate.attacks.warm_starts import first_shifts_m


def signed_steps(budget: Budget, stride: float) -> StepRule:
    """Steps of `stride` times ε, in the largest cube ±ε that fits within `max_shift_m`."""
    assert budget.max_shift_m is not None
    epsilon_m = budget.max_shift_m / math.sqrt(3)

    def rule(shifts_m: Tensor, gradient: Tensor, _step: int) -> Tensor:
        return (shifts_m - stride * epsilon_m * gradient[:, :3].sign()).clamp(-epsilon_m, epsilon_m)

    return rule


def standard(scene: Scene, budget: Budget) -> Search[Edit]:
    rule = signed_steps(budget, stride=min(1.0, 5 / budget.steps))
    start_m = first_shifts_m(scene)
    return descend(scene, Moved, scene.nearest_target, start_m, budget.steps, rule)


def paper(scene: Scene, budget: Budget, stride: float | None = None) -> Search[Edit]:
    rule = signed_steps(budget, stride or (1 / (budget.steps - 2) if budget.steps > 2 else 0.5))
    loss = partial(best_overlap_scores, scene=scene)
    shifts_m = torch.zeros_like(scene.xyz_m)
    for step in range(budget.steps):
        slope = yield Gradient(Moved(shifts_m).apply(scene.cloud), loss)
        shifts_m = rule(shifts_m, slope.gradient[:, :3], step)
    return Moved(shifts_m)
