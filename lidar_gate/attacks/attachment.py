"""Attachment (PA): add points. After Chen et al.'s IoU-S attack."""

from functools import partial

import torch
from torch import Tensor

from lidar_gate.attacks.adam import AdamShifts
from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.descent import NormalisedMomentum, descend
from lidar_gate.attacks.edits import Added, Edit
from lidar_gate.attacks.lidattack import redraw_points
from lidar_gate.attacks.objectives import iou_s, presence_of_standing, saliency
from lidar_gate.attacks.queries import Gradient, Search
from lidar_gate.attacks.quotas import Pools, owner_caps, owners_of_added, take_best
from lidar_gate.attacks.scene import Scene
from lidar_gate.geometry.neighbours import Neighbours

# However far a point may go, it starts this near, where the detector takes it for the object's.
_NEAR_M = 0.3
_SOURCES_TRIED = 64
_COLUMN_STRIDE = 0.5


def standard(scene: Scene, budget: Budget) -> Search[Edit]:
    assert budget.max_shift_m is not None
    slope = yield Gradient(
        scene.cloud,
        partial(presence_of_standing, scene=scene, among=scene.targets),
        scene.focus(scene.targets),
    )
    owner = owners_of_added(scene, budget)
    pools = Pools(saliency(slope.gradient), scene.membership.owner, len(scene.boxes))
    radius_m = min(budget.max_shift_m, _NEAR_M)
    start = Added(pools.best(owner), radius_m * scene.directions(len(owner)))
    # No gradient shows what a newly filled voxel would do, so trial and error places the points.
    near = budget.model_copy(update={"max_shift_m": radius_m})
    start = yield from redraw_points(scene, near, owner, start)
    rule = _MoveAndCopyAnew(scene, budget, pools, owner, stride=0.5 * radius_m / budget.max_shift_m)
    state = torch.cat([start.shifts_m, start.sources[:, None]], dim=1)
    return (yield from descend(scene, _edit_of, owner, state, budget.steps, rule))


def _edit_of(state: Tensor) -> Added:
    return Added(state[:, 3].long(), state[:, :3])


class _MoveAndCopyAnew:
    """Moves each added point, and lets it copy another of its object's points within reach.

    A copy has the intensity and time of its source, so that is how it follows their gradient.
    """

    def __init__(
        self, scene: Scene, budget: Budget, pools: Pools, owner: Tensor, stride: float
    ) -> None:
        assert budget.max_shift_m is not None
        self._cloud, self._pools, self._owner = scene.cloud, pools, owner[:, None]
        self._radius_m, self._steps = budget.max_shift_m, budget.steps
        self._move = NormalisedMomentum(budget.max_shift_m, budget.steps, stride)
        low, high = scene.cloud[:, 3:].aminmax(dim=0)
        self._span = (high - low).clamp(min=1e-12)
        spread = torch.arange(_SOURCES_TRIED, device=owner.device)
        self._ranks = spread * pools.sizes[self._owner] // _SOURCES_TRIED

    def __call__(self, state: Tensor, gradient: Tensor, step: int) -> Tensor:
        sources, cloud = state[:, 3].long(), self._cloud
        moved_m = self._move(state[:, :3], gradient, step)
        # Its own source comes first, and so wins a tie.
        tried = torch.cat([sources[:, None], self._pools.nth(self._owner, self._ranks + step)], 1)
        apart = cloud[sources, None] - cloud[tried]
        shifts_m = moved_m[:, None] + apart[..., :3]
        downhill = _COLUMN_STRIDE * (1 - step / self._steps) * gradient[:, None, 3:].sign()
        miss = (apart[..., 3:] / self._span - downhill).square().sum(dim=2)
        miss[:, 1:].masked_fill_(shifts_m[:, 1:].norm(dim=2) > self._radius_m, torch.inf)
        states = torch.cat([shifts_m, tried[..., None]], dim=2)
        return states.take_along_dim(miss.argmin(dim=1)[:, None, None], dim=1)[:, 0]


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
