"""One forward and backward pass through a detector, for a batch of queries of one kind."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from lidar_gate.attacks.queries import Gradient, GradientAtFeatures, Slope
from lidar_gate.detectors.checked import CheckedDetector, StopEarly
from lidar_gate.detectors.protocol import Detections
from lidar_gate.errors import GateError


@torch.enable_grad()
def answer_gradients(
    detector: CheckedDetector, span: float | None, queries: Sequence[Any]
) -> Sequence[Any]:
    clouds = [query.cloud.detach().requires_grad_() for query in queries]
    # Each cloud has its own windows, which are a batch in themselves.
    glimpses = span and detector.has_windows and all(query.focus for query in queries)

    def candidates(numbers: Sequence[int]) -> list[Detections]:
        if not span or not all(queries[n].focus for n in numbers):
            return detector.candidates([clouds[n] for n in numbers])
        pairs = [clouds[n] for n in numbers], [queries[n].focus for n in numbers]
        return detector.glimpse("candidates", *pairs, span)

    everyone, at_features = range(len(clouds)), isinstance(queries[0], GradientAtFeatures)
    if isinstance(queries[0], Gradient):
        found = candidates(everyone)
        losses = [query.loss(each) for query, each in zip(queries, found, strict=True)]
        constants = [Detections(*(part.detach() for part in each)) for each in found]
        values = [loss.detach() for loss in losses]
        return list(map(Slope, constants, values, _gradients(detector, losses, clouds)))

    def parts(features: Tensor) -> Sequence[Tensor]:
        return [features] if glimpses else features.unbind()

    taps, found = [], []
    for numbers in [[n] for n in everyone] if glimpses else [everyone]:
        with tap_features(detector, None if glimpses else len(clouds), not at_features) as caught:
            found += candidates(numbers)
        taps += caught
    if at_features:
        losses = [query.loss(each) for query, each in zip(queries, found, strict=True)]
        return [part for each in _gradients(detector, losses, taps) for part in parts(each)]
    pairs = list(zip(queries, (part for each in taps for part in parts(each)), strict=True))
    if any(query.weights.shape != features.shape for query, features in pairs):
        raise GateError("the output of feature_module changes its shape with the cloud")
    return _gradients(detector, [(query.weights * each).sum() for query, each in pairs], clouds)


def _gradients(
    detector: CheckedDetector, losses: list[Tensor], inputs: Sequence[Tensor]
) -> list[Tensor]:
    """Zeros where the graph is cut: that is a finding about the detector, not a crash."""
    loss = torch.stack(losses).sum()
    found: Sequence[Tensor | None] = [None] * len(inputs)
    if loss.requires_grad and all(each.requires_grad for each in inputs):
        with detector.guard("the backward pass through the detector's candidates()"):
            found = torch.autograd.grad(loss, inputs, allow_unused=True)
    return [torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)]


@contextmanager
def tap_features(
    detector: CheckedDetector, clouds: int | None, stop: bool
) -> Iterator[list[Tensor]]:
    """Catch the feature module's one output, and with `stop` leave the forward pass there."""
    outputs: list[Tensor] = []

    def hook(_module: torch.nn.Module, _inputs: object, output: Tensor) -> Tensor:
        if not torch.is_tensor(output) or output.dim() < 2 or clouds not in (None, len(output)):
            raise GateError("feature_module must output one tensor, with the batch first")
        outputs.append(output)
        if stop:
            raise StopEarly
        # A copy, so that a later layer that works in place leaves the caught one alone.
        return output.clone()

    with detector.detector.feature_module.register_forward_hook(hook), suppress(StopEarly):
        yield outputs
    if len(outputs) != 1:
        raise GateError(f"candidates() must call feature_module once, not {len(outputs)} times")
