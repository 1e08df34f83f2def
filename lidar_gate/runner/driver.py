"""Answers the attacks' queries in batches, and keeps the books on them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.edits import Edit
from lidar_gate.attacks.queries import GradientAtFeatures, Predict, Query, Search, Slope
from lidar_gate.attacks.scene import Scene
from lidar_gate.detectors.checked import CheckedDetector, OutOfMemory
from lidar_gate.detectors.protocol import Detections
from lidar_gate.runner.gradients import answer_gradients

_Asked = TypeVar("_Asked")
_Answer = TypeVar("_Answer")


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

    def budget_fault(self, scene: Scene, budget: Budget) -> str | None:
        """Of the search or of its edit."""
        of_edit = self.edit.overspending(scene, budget) if self.edit else None
        return self.overspending(budget) or of_edit


class Driver:
    def __init__(
        self, detector: CheckedDetector, batch_size: int, draws: int = 1, span: float | None = None
    ) -> None:
        """A search sees a randomised detector over `draws`: all boxes, and the mean gradient."""
        self._detector, self._draws, self._span = detector, draws, span
        self.batch_size = batch_size

    def predict(self, clouds: Sequence[Tensor], moving: bool = False) -> list[Detections]:
        call = self._detector.predict_moving if moving else self._detector.predict
        return self._in_batches(call, clouds)

    @torch.no_grad()
    def candidates(self, cloud: Tensor) -> Detections:
        return Detections.join([self._detector.candidates([cloud])[0] for _ in range(self._draws)])

    def ask(self, query: Query) -> Any:
        return self._answer([query], [Ledger()])[0]

    @torch.no_grad()
    def _look(self, asked: Sequence[tuple[Tensor, Any]]) -> list[Detections]:
        clouds, foci = zip(*asked, strict=True)
        if self._span and all(foci):
            return self._detector.glimpse("predict", clouds, foci, self._span)
        return self._detector.predict(clouds)

    def _in_batches(
        self, call: Callable[[Sequence[_Asked]], Sequence[_Answer]], asked: Sequence[_Asked]
    ) -> list[_Answer]:
        answers: list[_Answer] = []
        while batch := asked[len(answers) : len(answers) + self.batch_size]:
            try:
                answers += call(batch)
            except OutOfMemory:
                if len(batch) == 1:
                    raise
                self.batch_size = len(batch) // 2
        return answers

    def run(self, searches: Sequence[Search[Edit]], budget: Budget) -> list[Ledger]:
        """Run searches side by side, each until it ends, overspends or meets a bad gradient."""
        ledgers = [Ledger() for _ in searches]
        answers: dict[int, Any] = dict.fromkeys(range(len(searches)))
        while answers:
            by_kind: dict[tuple[type, bool], dict[int, Query]] = defaultdict(dict)
            for number, answer in answers.items():
                if ledgers[number].got_non_finite or ledgers[number].overspending(budget):
                    continue
                try:
                    query = searches[number].send(answer)
                    by_kind[type(query), query.focus is None][number] = query
                except StopIteration as stop:
                    ledgers[number].edit = stop.value
            answers = {}
            for queries in by_kind.values():
                asking = [ledgers[number] for number in queries]
                answers.update(zip(queries, self._answer([*queries.values()], asking), strict=True))
        return ledgers

    def _over_draws(
        self, call: Callable[[Sequence[Any]], Sequence[Any]], asked: Sequence[Any]
    ) -> list[Any]:
        draws = [self._in_batches(call, asked) for _ in range(self._draws)]
        return draws[0] if self._draws == 1 else list(map(_pooled, zip(*draws, strict=True)))

    def _answer(self, queries: list[Any], ledgers: list[Ledger]) -> Sequence[Any]:
        if isinstance(queries[0], Predict):
            for query, ledger in zip(queries, ledgers, strict=True):
                ledger.predictions += len(query.clouds)
            clouds = [(cloud, query.focus) for query in queries for cloud in query.clouds]
            found = iter(self._over_draws(self._look, clouds))
            return [[next(found) for _ in query.clouds] for query in queries]

        answers = self._over_draws(partial(answer_gradients, self._detector, self._span), queries)
        gradients = [each.gradient if isinstance(each, Slope) else each for each in answers]
        # One transfer for the whole batch, since each makes a GPU wait.
        facts = torch.stack([torch.stack([g.sum().isfinite(), g[:, :3].any()]) for g in gradients])
        for ledger, (is_finite, moves) in zip(ledgers, facts.tolist(), strict=True):
            ledger.gradients += 1
            ledger.got_non_finite |= not is_finite
            ledger.got_gradient |= moves and not isinstance(queries[0], GradientAtFeatures)
        return answers


def _pooled(draws: Sequence[Any]) -> Any:
    if isinstance(draws[0], Detections):
        return Detections.join(draws).best_first()
    if isinstance(draws[0], Slope):
        return Slope(*map(_pooled, zip(*draws, strict=True)))
    return torch.stack(list(draws)).mean(dim=0)
