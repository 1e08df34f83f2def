"""LiDAttack (LiD): add points, seeing only the detector's final boxes. After J. Chen et al."""

from functools import partial
from itertools import count

import torch
from torch import Tensor

from lidar_gate.attacks.annealing import Evolution, Population, evolve
from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.edits import Added, Edit
from lidar_gate.attacks.objectives import logit, peak_scores
from lidar_gate.attacks.queries import Search
from lidar_gate.attacks.quotas import (
    Pools,
    count_by_owner,
    owner_caps,
    owners_of_added,
    take_best,
    within_reach_of,
)
from lidar_gate.attacks.scene import Scene
from lidar_gate.attacks.warm_starts import first_points
from lidar_gate.detectors.protocol import Detections
from lidar_gate.geometry.boxes import locate_points
from lidar_gate.geometry.iou import centre_gaps_m
from lidar_gate.geometry.neighbours import Neighbours

_PAPER_TARGETS = 10
_PAPER_POINTS_PER_TARGET = 10
_PAPER_RADIUS_M = 2.0
_SHARE_REDRAWN = 0.3
# After this many generations a large change seldom helps, so changes grow smaller.
_COARSE_GENERATIONS = 60
_NUDGE_SHARE_OF_RADIUS = 0.25


def standard(scene: Scene, budget: Budget) -> Search[Edit]:
    scene = within_reach_of(scene, budget)
    return redraw_points(scene, budget, owners_of_added(scene, budget))


def redraw_points(
    scene: Scene, budget: Budget, owner: Tensor, start: Added | None = None
) -> Search[Added]:
    """Each object's points evolve on their own, so one query tries a mutation on all objects."""
    assert budget.max_shift_m is not None
    radius_m, has_points = budget.max_shift_m, count_by_owner(owner, len(scene.boxes))[:-1] > 0
    pools = Pools(scene.uniform(len(scene.cloud)), scene.membership.owner, len(scene.boxes))
    lost, generations = scene.cloud.new_tensor(scene.lost_below), count(1)

    def fitness(_: Added, found: Detections) -> Tensor:
        margin = logit(lost) - logit(peak_scores(found, scene))
        return margin.clamp(max=0) * has_points

    def mutate(brood: Population) -> Population:
        shape = tuple(brood.sources.shape)
        coarseness = max(1 / 3, min(1, _COARSE_GENERATIONS / next(generations)))
        chance = scene.uniform(*shape)
        redrawn = chance < _SHARE_REDRAWN * coarseness
        sources = pools.nth(owner, scene.tensor(scene.rng.integers(1 << 30, size=shape)))
        shifts_m = radius_m * scene.directions(*shape)
        nudged = chance > 1 - _SHARE_REDRAWN * (1 - coarseness)
        nudged_m = brood.shifts_m + _NUDGE_SHARE_OF_RADIUS * shifts_m * nudged[..., None]
        return Population(
            torch.where(redrawn, sources, brood.sources),
            torch.where(redrawn[..., None], shifts_m, nudged_m),
        )

    start = start or Added(pools.best(owner), radius_m * scene.directions(len(owner)))
    start = first_points(scene, owner, start)
    rules = Evolution(
        owner, fitness, goal=0.0, mutate=mutate, children=1, temperature=0.05, by_object=True
    )
    return evolve(scene, budget, start, rules)


def paper(scene: Scene, budget: Budget) -> Search[Edit]:
    """The best-scored clean detections together, with the original's fitness averaged over them."""
    targets = scene.clean.where(slice(_PAPER_TARGETS))
    target_of = locate_points(scene.xyz_m, targets.boxes).owner
    pools = Pools(scene.uniform(len(scene.cloud)), target_of, len(targets.scores))
    target = torch.repeat_interleave((pools.sizes[:-1] > 0) * _PAPER_POINTS_PER_TARGET)
    sources = pools.best(target)
    owner, caps = scene.membership.owner[sources], owner_caps(scene, budget)
    allowed = take_best(-target, owner, caps, budget.max_points)
    start = Added(sources[allowed], 0.1 * scene.normal(len(allowed), 3))
    if not len(allowed):
        return start

    def mutate(brood: Population) -> Population:
        shape = tuple(brood.shifts_m.shape)
        noise_m = 0.05 * scene.normal(*shape) * (scene.uniform(*shape) < 0.1)
        return Population(brood.sources, brood.shifts_m + noise_m)

    fitness = partial(original_fitness, scene=scene, targets=targets, target_of=target_of)
    group = torch.zeros_like(allowed)
    rules = Evolution(group, fitness, goal=torch.inf, mutate=mutate, children=18, temperature=0.005)
    return (yield from evolve(scene, budget, start, rules))


def original_fitness(
    added: Added, found: Detections, scene: Scene, targets: Detections, target_of: Tensor
) -> Tensor:
    """The mean over targets of 1 - s if found, 2 + b if missed, or 3 + s + b if misnamed."""
    near = centre_gaps_m(targets.boxes, found.boxes) < _PAPER_RADIUS_M
    scores = found.scores * (near & (found.scores >= scene.lost_below))
    score, first = torch.nn.functional.pad(scores, (0, 1)).max(dim=1)
    misnamed = torch.nn.functional.pad(found.labels, (0, 1))[first] != targets.labels

    target = target_of[added.sources]
    own = torch.isin(target_of, target)
    gap_m = _mean_gap_m(
        scene.xyz_m[added.sources] + added.shifts_m, target, scene.xyz_m[own], target_of[own], score
    )
    stealth = 0.8 / (1 + gap_m)
    each = torch.where(
        score == 0, 2 + stealth, torch.where(misnamed, 3 + score + stealth, 1 - score)
    )
    return each[target.unique()].mean()[None]


def _mean_gap_m(a_m: Tensor, a_of: Tensor, b_m: Tensor, b_of: Tensor, like: Tensor) -> Tensor:
    """Per target, the mean distance from a point of either set to the nearest of the other."""
    # A fourth axis puts the targets a kilometre apart, so that one search serves them all.
    a, b = (torch.cat([m, 1e3 * of[:, None]], dim=1) for m, of in ((a_m, a_of), (b_m, b_of)))
    gaps_m = torch.cat([a - b[Neighbours(b).nearest(a)], b - a[Neighbours(a).nearest(b)]])
    target = torch.cat([a_of, b_of])
    return like.scatter_reduce(0, target, gaps_m.norm(dim=1), "mean", include_self=False)
