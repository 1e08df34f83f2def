"""What an attack returns: a description of its edit, from which the runner builds the cloud.

No attack's edit can express a change of intensity or time, or a new order of the clean points.
"""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.quotas import Pools, count_by_owner, owner_caps, take_best
from lidar_gate.attacks.scene import Scene
from lidar_gate.geometry.boxes import locate_points


class Edit(Protocol):
    def apply(self, cloud: Tensor) -> Tensor: ...

    def overspending(self, scene: Scene, budget: Budget) -> str | None:
        """How the edit breaks the budget, if it does."""

    def between(self, scene: Scene, low: float, high: float) -> "Edit":
        """Only the part outside the labelled boxes scaled by `low`, and inside them by `high`."""

    def at_random(self, scene: Scene) -> "Edit":
        """An edit of the same size that knows nothing of the detector."""


@dataclass(frozen=True)
class Moved:
    shifts_m: Tensor

    def apply(self, cloud: Tensor) -> Tensor:
        return torch.cat([cloud[:, :3] + self.shifts_m, cloud[:, 3:]], dim=1)

    def overspending(self, scene: Scene, budget: Budget) -> str | None:
        if budget.max_points or budget.max_share or budget.points_per_object:
            return "moved the clean points, under a budget for adding or removing"
        return _too_far(self.shifts_m, budget)

    def between(self, scene: Scene, low: float, high: float) -> "Moved":
        return Moved(self.shifts_m * _between(scene.membership.scale, low, high)[:, None])

    def at_random(self, scene: Scene) -> "Moved":
        return Moved(_turned_at_random(self.shifts_m, scene))


@dataclass(frozen=True)
class Removed:
    mask: Tensor

    def apply(self, cloud: Tensor) -> Tensor:
        return cloud[~self.mask]

    def overspending(self, scene: Scene, budget: Budget) -> str | None:
        if budget.points_per_object or not (budget.max_points or budget.max_share):
            return "removed points, which its budget does not allow"
        return _too_many("removed", scene.membership.owner[self.mask], scene, budget)

    def between(self, scene: Scene, low: float, high: float) -> "Removed":
        return Removed(self.mask & _between(scene.membership.scale, low, high))

    def at_random(self, scene: Scene) -> "Removed":
        owner = scene.membership.owner
        counts = count_by_owner(owner[self.mask], len(scene.boxes))
        chosen = take_best(scene.uniform(len(owner)), owner, counts)
        return Removed(torch.zeros_like(self.mask).index_fill_(0, chosen, True))


@dataclass(frozen=True)
class Added:
    """Shifted copies of clean points."""

    sources: Tensor
    shifts_m: Tensor

    def apply(self, cloud: Tensor) -> Tensor:
        # First, because a full voxel drops its last points.
        return torch.cat([Moved(self.shifts_m).apply(cloud[self.sources]), cloud])

    def overspending(self, scene: Scene, budget: Budget) -> str | None:
        if budget.max_share or not (budget.max_points or budget.points_per_object):
            return "added points, which its budget does not allow"
        owner = scene.membership.owner[self.sources]
        return _too_many("added", owner, scene, budget) or _too_far(self.shifts_m, budget)

    def between(self, scene: Scene, low: float, high: float) -> "Added":
        lying = locate_points(scene.xyz_m[self.sources] + self.shifts_m, scene.boxes)
        keep = _between(lying.scale, low, high)
        return Added(self.sources[keep], self.shifts_m[keep])

    def at_random(self, scene: Scene) -> "Added":
        owner = scene.membership.owner
        pools = Pools(scene.uniform(len(owner)), owner, len(scene.boxes))
        return Added(pools.best(owner[self.sources]), _turned_at_random(self.shifts_m, scene))


@dataclass(frozen=True)
class Rescanned:
    """A corruption's edit: what each ray returns now, and which return nothing."""

    points: Tensor
    lost: Tensor

    def apply(self, cloud: Tensor) -> Tensor:
        return self.points[~self.lost]

    def overspending(self, scene: Scene, budget: Budget) -> str | None:
        if budget.knob or not budget.bounds:
            return "replaced the cloud, which its budget does not allow"
        return None if self.points.isfinite().all() else "gave a point a value that is not finite"

    def between(self, scene: Scene, low: float, high: float) -> "Rescanned":
        within = _between(scene.membership.scale, low, high)
        return Rescanned(torch.where(within[:, None], self.points, scene.cloud), self.lost & within)

    def at_random(self, scene: Scene) -> "Rescanned":
        """It knows nothing of the detector as it is."""
        return self


def _between(scale: Tensor, low: float, high: float) -> Tensor:
    return (scale > low) & (scale <= high)


def _turned_at_random(shifts_m: Tensor, scene: Scene) -> Tensor:
    return shifts_m.norm(dim=1, keepdim=True) * scene.directions(len(shifts_m))


def _too_far(shifts_m: Tensor, budget: Budget) -> str | None:
    if not shifts_m.isfinite().all():
        return "gave a point a position that is not finite"
    farthest_m = float(shifts_m.norm(dim=1).max()) if len(shifts_m) else 0.0
    if budget.max_shift_m is not None and farthest_m > budget.max_shift_m * (1 + 1e-6):
        return f"moved a point {farthest_m:.4g} m, beyond max_shift_m = {budget.max_shift_m:g}"
    return None


def _too_many(verb: str, owner: Tensor, scene: Scene, budget: Budget) -> str | None:
    if budget.max_points is not None and len(owner) > budget.max_points:
        return f"{verb} {len(owner)} points, beyond max_points = {budget.max_points}"
    counts, caps = count_by_owner(owner, len(scene.boxes)), owner_caps(scene, budget)
    worst = int((counts - caps).argmax())
    if counts[worst] > caps[worst]:
        where = "outside the objects" if worst == len(scene.boxes) else "on one object"
        return f"{verb} {int(counts[worst])} points {where}, where {int(caps[worst])} are allowed"
    return None
