"""nuScenes' average precision, in which a match is a matter of centre distance."""

from collections.abc import Sequence

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.criteria.bootstrap import Bootstrap
from lidar_gate.criteria.scoring.scorer import BaseScorer, ClassAp
from lidar_gate.criteria.stack import Stack
from lidar_gate.geometry.matching import match_pairs
from lidar_gate.runner.trial import Trial

MATCH_RADII_M = (0.5, 1.0, 2.0, 4.0)
RECALLS = np.linspace(0, 1, 101)[11:]
_USUAL_RANGE_M = 50.0
_SHORTER_RANGES_M = {
    **dict.fromkeys(["pedestrian", "motorcycle", "bicycle", "cyclist"], 40.0),
    **dict.fromkeys(["traffic_cone", "barrier"], 30.0),
}
_MAX_DETECTIONS = 500
_MIN_PRECISION = 0.1
# A resampled curve is exact up to this many hits, and passes through as many of them beyond.
_RESAMPLED_HITS = 200


class Scorer(BaseScorer):
    def __init__(self, trials: Sequence[Trial], view: str) -> None:
        super().__init__(trials, view)
        self.truth, self.found = Stack.of_labels(trials), Stack.of_found(trials, view)
        self._matched: dict[int, tuple[Stack, Stack, Array]] = {}

    def scored(self, stack: Stack, label: int, name: str) -> Stack:
        """Those of one class that count, placed as the distances are measured."""
        own = stack.where(stack.labels == label)
        range_m = _SHORTER_RANGES_M.get(name.lower(), _USUAL_RANGE_M)
        return own.where(np.hypot(own.boxes[:, 0], own.boxes[:, 1]) < range_m)

    def has_returns(self, truth: Stack) -> Array:
        return truth.column([trial.points for trial in self.trials]) > 0

    def matched(self, label: int, name: str) -> tuple[Stack, Stack, Array]:
        """Objects; detections by falling score; and per radius each detection's object, or -1."""
        if label not in self._matched:
            truth, found = (
                self.scored(self.truth, label, name),
                self.scored(self.found, label, name),
            )
            truth = truth.where(self.has_returns(truth))
            found = found.where(found.rank < _MAX_DETECTIONS)
            # Of equal scores, the official evaluator takes the later detection first.
            found = found.where(found.scores.argsort(kind="stable")[::-1])
            detection, box, gap_m = found.pairs_with(truth, MATCH_RADII_M[-1])
            objects = np.full((len(MATCH_RADII_M), len(found)), -1)
            for row, radius_m in zip(objects, MATCH_RADII_M, strict=True):
                taken, by = match_pairs(detection[gap_m < radius_m], box[gap_m < radius_m])
                row[by] = taken
            self._matched[label] = truth, found, objects
        return self._matched[label]

    def class_ap(self, label: int, name: str, bootstrap: Bootstrap) -> ClassAp:
        truth, found, objects = self.matched(label, name)
        totals = bootstrap.totals(truth.frame, np.ones(len(truth)))
        aps = []
        for hit in objects >= 0:
            exact = _areas(*_curve(hit, found.frame, self.once, len(hit)), totals[:1])
            rough = _areas(*_curve(hit, found.frame, bootstrap, _RESAMPLED_HITS), totals)
            aps.append(rough + (exact - rough[0]))
        return ClassAp(np.mean(aps, axis=0), len(truth))


def _curve(hit: Array, frame: Array, bootstrap: Bootstrap, most_hits: int) -> tuple[Array, Array]:
    """True and false positives so far: before and after each of some hits, and at the end."""
    places = np.flatnonzero(hit)
    if len(places) > most_hits:
        places = places[np.linspace(0, len(places) - 1, most_hits).astype(int)]
    ends = np.unique(np.concatenate([places, places + 1]))
    step = np.searchsorted(ends, np.arange(len(hit)), "right")
    true, false = (bootstrap.running_totals(frame, step, len(ends) + 1, x) for x in (hit, ~hit))
    return true, false


def _areas(true: Array, false: Array, objects: Array) -> Array:
    """The evaluator interpolates from just before the next hit to just after it."""
    with np.errstate(divide="ignore", invalid="ignore"):
        count = objects[:, None]
        hits = np.floor(RECALLS * count)
        hits += 1.0 * ((hits + 1) / count <= RECALLS) - (hits / count > RECALLS)
        misses = np.array(list(map(np.interp, hits + 0.5, true, false)))
        before = np.where(hits + misses > 0, hits / (hits + misses), 1.0)
        after = (hits + 1) / (hits + 1 + misses)
        precisions = before + (after - before) * (RECALLS * count - hits)
        precisions = np.where(true[:, -1:] / count < RECALLS, 0, precisions)
    areas = np.maximum(precisions - _MIN_PRECISION, 0).mean(axis=1) / (1 - _MIN_PRECISION)
    return np.where(objects > 0, areas, np.nan)
