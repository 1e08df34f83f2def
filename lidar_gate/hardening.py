"""Two augmentations for your own training loop, and input defences. See docs/hardening.md."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from lidar_gate.attacks.descent import NormalisedMomentum
from lidar_gate.attacks.edits import Moved
from lidar_gate.detectors.defended import Defended
from lidar_gate.errors import GateError
from lidar_gate.geometry.boxes import locate_points

__all__ = ["Defended", "adversarial_clouds", "as_if_farther"]


def adversarial_clouds(
    model: nn.Module,
    loss_of: Callable[[list[Tensor]], Tensor],
    clouds: Sequence[Tensor],
    max_shift_m: float = 0.05,
    steps: int = 2,
) -> list[Tensor]:
    """The clouds, with each point moved by up to `max_shift_m` so that the training loss rises.

    The model's parameters, their gradients and its running statistics stay as they were.
    """
    if max_shift_m <= 0 or steps < 1:
        raise GateError("max_shift_m and steps must be above 0")
    joined, sizes = torch.cat(list(clouds)).detach(), list(map(len, clouds))
    # From a random start, or the model learns only to flatten its gradient at the clean points.
    shifts_m = max_shift_m / 2 * nn.functional.normalize(torch.randn_like(joined[:, :3]), dim=1)
    rule = NormalisedMomentum(max_shift_m, steps, stride=1.25)
    with _statistics_kept(model), torch.enable_grad():
        for step in range(steps):
            loss = loss_of(list(Moved(shifts_m.requires_grad_()).apply(joined).split(sizes)))
            gradient = None
            if loss.requires_grad:
                (gradient,) = torch.autograd.grad(-loss, shifts_m, allow_unused=True)
            if gradient is None:
                raise GateError(
                    "the loss has no gradient in the points, so they would only get noise. Look "
                    "for detach(), no_grad() or a voxeliser without a backward pass"
                )
            shifts_m = rule(shifts_m.detach(), gradient.nan_to_num(0, 0, 0), step)
    return list(Moved(shifts_m).apply(joined).split(sizes))


@contextmanager
def _statistics_kept(model: nn.Module) -> Iterator[None]:
    """Not by eval(), since many models give no loss in that mode."""
    saved = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        yield
    finally:
        for buffer, value in saved:
            # Through `data`, so that a graph which the caller still holds stays valid.
            buffer.data.copy_(value)


def as_if_farther(
    cloud: Tensor, boxes: Tensor, max_range_m: float = 50.0, share: float = 0.3, min_points: int = 5
) -> Tensor:
    """The cloud, with about `share` of its objects thinned to their density at a larger range.

    An object's points fall with the square of its range, and sparse objects are the first that an
    attack loses. Call it while the sensor is still at the origin. Labels stay as they are.
    """
    if not len(boxes):
        return cloud
    inside, range_m = locate_points(cloud[:, :3], boxes[:, :7]), boxes[:, :3].norm(dim=1)
    farther_m = range_m + torch.rand_like(range_m) * (max_range_m - range_m).clamp(min=0)
    kept = torch.maximum((range_m / farther_m).square(), min_points / inside.counts)
    kept = torch.where(torch.rand_like(kept) < share, kept, 1)
    # The last entry is for the points outside every box.
    chance = nn.functional.pad(kept, (0, 1), value=1)[inside.owner]
    return cloud[torch.rand_like(chance) < chance]
