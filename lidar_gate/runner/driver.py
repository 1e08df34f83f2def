"""Answers the attacks' queries in batches, and keeps the books on them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.edits import Edit
from lidar_gate.attacks.queries import (
    Gradient,
    GradientAtFeatures,
    GradientFromFeatures,
    Predict,
    Query,
    Search,
    Slope,
)
from lidar_gate.detectors.checked import CheckedDetector, StopEarly, blame
from lidar_gate.detectors.protocol import Detections
from lidar_gate.errors import GateError


@dataclass
class Ledger:
    """What one search was given, and what came of it."""

    edit: Edit | None = None
    """None if the search was cut short."""
    predictions: int = 0
    gradients: int = 0
    got_gradient: bool = False
    got_non_finite: bool = False

    def overspending(self, budget: Budget) -> str | None:
        # A step may take a gradient and a prediction, and one more of each may start and finish.
        if self.gradients > budget.steps + 1:
            return f"took {self.gradients} gradients, beyond steps = {budget.steps}"
        if self.predictions > (allowed := budget.queries or budget.steps + 1):
            return f"made {self.predictions} queries, where {allowed} are allowed"
        return None


class Driver:
    def __init__(self, detector: CheckedDetector, batch_size: int) -> None:
        self._detector, self._batch_size = detector, batch_size

    def predict(self, clouds: Sequence[Tensor], moving: bool = False) -> list[Detections]:
        call = self._detector.predict_moving if moving else self._detector.predict
        starts = range(0, len(clouds), self._batch_size)
        batches = (clouds[start : start + self._batch_size] for start in starts)
        return [found for batch in batches for found in call(batch)]

    def run(self, searches: Sequence[Search[Edit]], budget: Budget) -> list[Ledger]:
        """Run searches side by side, each until it ends, overspends or meets a bad gradient."""
        ledgers = [Ledger() for _ in searches]
        answers: dict[int, Any] = dict.fromkeys(range(len(searches)))
        while answers:
            by_kind: dict[type, dict[int, Query]] = defaultdict(dict)
            for number, answer in answers.items():
                if ledgers[number].got_non_finite or ledgers[number].overspending(budget):
                    continue
                try:
                    query = searches[number].send(answer)
                    by_kind[type(query)][number] = query
                except StopIteration as stop:
                    ledgers[number].edit = stop.value
            answers = {}
            for queries in by_kind.values():
                asking = [ledgers[number] for number in queries]
                answers.update(zip(queries, self._answer([*queries.values()], asking), strict=True))
        return ledgers

    def _answer(self, queries: list[Any], ledgers: list[Ledger]) -> Sequence[Any]:
        if isinstance(queries[0], Predict):
            for query, ledger in zip(queries, ledgers, strict=True):
                ledger.predictions += len(query.clouds)
            found = iter(self.predict([cloud for query in queries for cloud in query.clouds]))
            return [[next(found) for _ in query.clouds] for query in queries]

        clouds = [query.cloud.detach().requires_grad_() for query in queries]
        answers: Sequence[Any]
        with torch.enable_grad():
            if isinstance(queries[0], Gradient):
                answers = self._slopes(queries, clouds)
                gradients = [slope.gradient for slope in answers]
            elif isinstance(queries[0], GradientAtFeatures):
                answers = gradients = self._at_features(queries, clouds)
            else:
                answers = gradients = self._from_features(queries, clouds)
        for gradient, ledger in zip(gradients, ledgers, strict=True):
            ledger.gradients += 1
            ledger.got_non_finite |= not gradient.isfinite().all()
            if not ledger.got_gradient and not isinstance(queries[0], GradientAtFeatures):
                ledger.got_gradient = bool(gradient[:, :3].any())
        return answers

    def _slopes(self, queries: list[Gradient], clouds: list[Tensor]) -> list[Slope]:
        found = self._detector.candidates(clouds)
        losses = torch.stack([query.loss(each) for query, each in zip(queries, found, strict=True)])
        constants = [Detections(*(part.detach() for part in each)) for each in found]
        return list(map(Slope, constants, losses.detach(), _gradients(losses.sum(), clouds)))

    def _at_features(self, queries: list[GradientAtFeatures], clouds: list[Tensor]) -> list[Tensor]:
        with tap_features(self._detector, len(clouds), stop=False) as features:
            found = self._detector.candidates(clouds)
        losses = torch.stack([query.loss(each) for query, each in zip(queries, found, strict=True)])
        return list(_gradients(losses.sum(), features)[0])

    def _from_features(
        self, queries: list[GradientFromFeatures], clouds: list[Tensor]
    ) -> list[Tensor]:
        with tap_features(self._detector, len(clouds), stop=True) as features:
            self._detector.candidates(clouds)
        if any(query.weights.shape != features[0].shape[1:] for query in queries):
            raise GateError("the output of feature_module changes its shape with the cloud")
        losses = [
            (query.weights * each).sum() for query, each in zip(queries, *features, strict=True)
        ]
        return _gradients(torch.stack(losses).sum(), clouds)


def _gradients(loss: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Zeros where the graph is cut: that is a finding about the detector, not a crash."""
    found: Sequence[Tensor | None] = [None] * len(inputs)
    if loss.requires_grad and all(each.requires_grad for each in inputs):
        with blame("the backward pass through the detector's candidates()"):
            found = torch.autograd.grad(loss, inputs, allow_unused=True)
    return [torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)]


@contextmanager
def tap_features(detector: CheckedDetector, clouds: int, stop: bool) -> Iterator[list[Tensor]]:
    """Catch the feature module's one output, and with `stop` leave the forward pass there."""
    outputs: list[Tensor] = []

    def hook(_module: torch.nn.Module, _inputs: object, output: Tensor) -> Tensor:
        if not torch.is_tensor(output) or output.dim() < 2 or len(output) != clouds:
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
