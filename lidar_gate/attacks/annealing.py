"""A genetic search over added points, whose selection is annealed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.edits import Added
from lidar_gate.attacks.queries import Predict, Search
from lidar_gate.attacks.quotas import clip_shifts, rank_in_owner
from lidar_gate.attacks.scene import Scene
from lidar_gate.detectors.protocol import Detections

_FINAL_TEMPERATURE_RATIO = 0.01


class Population(NamedTuple):
    sources: Tensor
    """`(individuals, points)`."""
    shifts_m: Tensor
    """`(individuals, points, 3)`."""

    def pick(self, rows: Tensor) -> "Population":
        """New individuals that take each point from the individual that `rows` names for it."""
        return Population(
            self.sources.gather(0, rows), self.shifts_m.gather(0, rows[..., None].expand(-1, -1, 3))
        )


@dataclass(frozen=True)
class Evolution:
    group: Tensor
    """Per point. Groups share queries, but each has its own fitness and its own selection."""
    fitness: Callable[[Added, Detections], Tensor]
    """Per group, to be maximised."""
    goal: float
    """The search stops when every group is this fit."""
    mutate: Callable[[Population], Population]
    children: int
    temperature: float
    by_object: bool = False
    """The groups are the scene's objects, so a query need look only at those short of the goal."""


def select(
    parents: Tensor, children: Tensor, temperature: float, exponential_noise: Tensor
) -> Tensor:
    """Per group, the rows of the two survivors among the fitness of parents, then children.

    This is Metropolis' rule: a child that is worse than a parent by d still replaces it with
    probability exp(-d / temperature).
    """
    contest = torch.cat([parents, children + temperature * exponential_noise])
    return contest.argsort(dim=0, descending=True, stable=True)[:2]


def evolve(scene: Scene, budget: Budget, start: Added, rules: Evolution) -> Search[Added]:
    """Breed from the two survivors of each generation, and return the fittest points ever seen."""
    group = rules.group
    best = Added(start.sources, clip_shifts(start.shifts_m, budget))
    best_fitness = (yield from _score(scene, [best], rules, scene.targets))[0]
    parents = Population(best.sources.expand(2, -1), best.shifts_m.expand(2, -1, -1))
    parent_fitness = best_fitness.expand(2, -1)
    place = rank_in_owner(torch.zeros_like(group), group) / torch.bincount(group)[group]

    # A white-box budget names no queries, and allows one for each step.
    generations = min(budget.steps, ((budget.queries or budget.steps) - 1) // rules.children)
    for generation in range(generations):
        short = best_fitness < rules.goal
        if not short.any():
            break
        # One cut in each group's list of points. The fitter parent gives the head.
        in_tail = place >= scene.uniform(rules.children, len(best_fitness))[:, group]
        brood = rules.mutate(parents.pick(in_tail.long() ^ parent_fitness.argmax(dim=0)[group]))
        brood = Population(
            torch.where(short[group], brood.sources, best.sources),
            torch.where(short[group, None], clip_shifts(brood.shifts_m, budget), best.shifts_m),
        )
        fitness = yield from _score(scene, list(map(Added, *brood)), rules, short)

        top, row = fitness.max(dim=0)
        champion = brood.pick(row[None, group])
        better = (top >= best_fitness)[group]
        best = Added(
            torch.where(better, champion.sources[0], best.sources),
            torch.where(better[:, None], champion.shifts_m[0], best.shifts_m),
        )
        best_fitness = torch.maximum(best_fitness, top)

        temperature = rules.temperature * _FINAL_TEMPERATURE_RATIO ** (generation / generations)
        noise = scene.tensor(scene.rng.standard_exponential(tuple(fitness.shape)))
        rows = select(parent_fitness, fitness, temperature, noise)
        everyone = Population(*map(torch.cat, zip(parents, brood, strict=True)))
        parents = everyone.pick(rows[:, group])
        parent_fitness = torch.cat([parent_fitness, fitness]).gather(0, rows)
    return best


def _score(
    scene: Scene, individuals: list[Added], rules: Evolution, objects: Tensor
) -> Search[Tensor]:
    focus = scene.focus(objects) if rules.by_object else None
    found = yield Predict([individual.apply(scene.cloud) for individual in individuals], focus)
    return torch.stack(list(map(rules.fitness, individuals, found)))
