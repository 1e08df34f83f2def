"""The bounded search behind the `standard` attacks, which treats each object on its own."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from lidar_gate.attacks.edits import Edit
from lidar_gate.attacks.objectives import peak_scores, presence_of_standing, standing
from lidar_gate.attacks.queries import Gradient, Predict, Search
from lidar_gate.attacks.scene import Scene
from lidar_gate.detectors.protocol import Detections

# Low, because the loss is jagged: points keep changing voxel, or neighbours.
_MOMENTUM = 0.4
_STEPS_PER_ROLL_CALL = 6
_CHECK_AT = 0.7
_LEEWAY = 1.3

StepRule = Callable[[Tensor, Tensor, int], Tensor]
"""From the shifts, their gradient and the step's number to the next shifts."""


class BestStates:
    """Keeps, for each object, the state of its own points that hurt it most."""

    def __init__(self, scene: Scene, owner: Tensor, start: Tensor) -> None:
        self._scene, self._owner = scene, owner
        self._lowest = scene.boxes.new_full((len(scene.boxes),), torch.inf)
        self.state = start

    @property
    def standing(self) -> Tensor:
        """The targets that no state has lost."""
        return self._scene.targets & (self._lowest > self._scene.lost_below)

    def forget(self, objects: Tensor) -> None:
        self._lowest = torch.where(objects, torch.inf, self._lowest)

    def confirm(self, found: Detections) -> bool:
        """Whether the whole scene bears out what seemed lost. The others stand again."""
        peak = peak_scores(found, self._scene)
        misled = self._scene.targets & ~self.standing & (peak > _LEEWAY * self._scene.lost_below)
        self.forget(misled)
        return not misled.any()

    def offer(self, state: Tensor, found: Detections, seen: Tensor) -> None:
        """`seen` are the objects that were looked at."""
        # All states that lose an object are equal, and the latest agrees best with its neighbours'.
        peak = peak_scores(found, self._scene).clamp(min=self._scene.lost_below)
        peak = torch.where(seen, peak, torch.inf)
        better = (seen & (peak <= self._lowest))[self._owner]
        self._lowest = torch.minimum(self._lowest, peak)
        self.state = torch.where(better.view(-1, *[1] * (state.dim() - 1)), state, self.state)


class NormalisedMomentum:
    """Moves every point equally far, so that no scale of loss or gradient matters.

    The first step is `stride` times the radius, and steps shrink linearly from there.
    """

    def __init__(self, radius_m: float, steps: int, stride: float) -> None:
        self._radius_m, self._steps, self._stride = radius_m, steps, stride
        self._velocity: Tensor | float = 0.0

    def __call__(self, shifts_m: Tensor, gradient: Tensor, step: int) -> Tensor:
        self._velocity = _MOMENTUM * self._velocity + gradient[:, :3]
        stride_m = self._stride * self._radius_m * (1 - step / self._steps)
        shifts_m = shifts_m - stride_m * _unit(self._velocity)
        return shifts_m * (self._radius_m / shifts_m.norm(dim=1, keepdim=True)).clamp(max=1)


def _unit(vectors: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vectors, dim=1, eps=1e-20)


def descend(
    scene: Scene,
    edit: Callable[[Tensor], Edit],
    owner: Tensor,
    shifts_m: Tensor,
    steps: int,
    rule: StepRule,
) -> Search[Edit]:
    """Shift the first rows of the edited cloud, each for the object `owner`, until all are lost."""
    best = BestStates(scene, owner, shifts_m)
    # A focus is a shortcut. Once, the whole scene shows whether it can be kept.
    seen, is_whole, check_at = scene.targets, False, int(_CHECK_AT * steps) or None
    for step in range(steps):
        seen = scene.targets if step == check_at else seen
        focus = None if is_whole or step == check_at else scene.focus(seen)
        loss = partial(presence_of_standing, scene=scene, among=seen)
        slope = yield Gradient(edit(shifts_m).apply(scene.cloud), loss, focus)
        if step == check_at:
            is_whole = not best.confirm(slope.candidates)
        best.offer(shifts_m, slope.candidates, seen)
        left = standing(slope.candidates, scene) & seen
        if not (any_left := bool(left.any())):
            if focus is None and seen is scene.targets:
                return edit(best.state)
            check_at = step + 1
        stepped_m = rule(shifts_m, slope.gradient[: len(owner)], step)
        shifts_m = torch.where(left[owner, None], stepped_m, shifts_m)
        # Edits to its neighbours may bring a lost object back.
        seen = left if (step + 1) % _STEPS_PER_ROLL_CALL and any_left else scene.targets
    (found,) = yield Predict(
        [edit(shifts_m).apply(scene.cloud)], None if is_whole else scene.focus(seen)
    )
    best.offer(shifts_m, found, seen)
    return edit(best.state)
