"""Waymo's AP and APH, at both levels. The gate's own AP is that at level 2: every object."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from lidar_gate.arrays import Array
from lidar_gate.criteria import box_errors
from lidar_gate.criteria.bootstrap import Bootstrap, ratio
from lidar_gate.criteria.scoring.overlaps import Overlaps
from lidar_gate.criteria.scoring.scorer import BaseScorer, ClassAp, Figures, class_means
from lidar_gate.criteria.stack import Stack
from lidar_gate.runner.trial import Trial

RANGES_M = {"0-30 m": (0, 30), "30-50 m": (30, 50), "50+ m": (50, np.inf)}
_CUTOFFS = (0.01 * np.arange(101)).astype(np.float32)
_MAX_RECALL_GAP = 0.05
_NOTE = "Computed to Waymo's definitions by lidar-gate, not by the official binary."


class Scorer(BaseScorer):
    def __init__(self, trials: Sequence[Trial], view: str) -> None:
        super().__init__(trials, view)
        self._truth, self._found = Stack.of_labels(trials), Stack.of_found(trials, view)

    def class_ap(self, label: int, name: str, bootstrap: Bootstrap) -> ClassAp:
        aps = self._aps(label, name, bootstrap, (0, np.inf))
        return ClassAp(aps["AP L2"], int((self._truth.labels == label).sum()))

    def figures(self, classes: Mapping[int, str]) -> Figures:
        by_class: dict[str, dict[str, float]] = {}
        for label, name in classes.items():
            figures = {
                f"{figure} {shown}".strip(): float(values[0])
                for shown, range_m in {"": (0, np.inf), **RANGES_M}.items()
                for figure, values in self._aps(label, name, self.once, range_m).items()
                if np.isfinite(values[0])
            }
            by_class |= {name: figures} if figures else {}
        # Signs are not part of the usual mean.
        whole = (
            {figure: value for figure, value in figures.items() if not figure.endswith(" m")}
            for name, figures in by_class.items()
            if name != "Sign"
        )
        return {"overall": class_means(whole), "classes": by_class, "notes": [_NOTE]}

    def _aps(
        self, label: int, name: str, bootstrap: Bootstrap, range_m: tuple[float, float]
    ) -> dict[str, Array]:
        truth, found = (_within(each, label, range_m) for each in (self._truth, self._found))
        is_easy = truth.column([trial.extras["level"] for trial in self.trials]) == 1
        step = len(_CUTOFFS) - np.searchsorted(_CUTOFFS, found.scores.astype(np.float32), "right")
        gains = _gains(truth, found, is_easy, min_iou=0.7 if name == "Car" else 0.5)
        admitted, true, easy_true, headings = (
            bootstrap.running_totals(found.frame, step, len(_CUTOFFS), values)
            for values in (np.ones(len(found)), *gains.T)
        )
        objects, easy = (bootstrap.totals(truth.frame, x) for x in (np.ones(len(truth)), is_easy))
        # Any match is true at both levels, but a missed hard object counts only at the second.
        missed = {"L1": easy[:, None] - easy_true, "L2": objects[:, None] - true}
        return {
            f"{figure} {level}": np.where(
                objects > 0, _areas(ratio(merit, admitted), ratio(true, true + misses)), np.nan
            )
            for level, misses in missed.items()
            for figure, merit in (("AP", true), ("APH", headings))
        }


def _within(stack: Stack, label: int, range_m: tuple[float, float]) -> Stack:
    own = stack.where(stack.labels == label)
    distance_m = np.linalg.norm(own.boxes[:, :3], axis=1)
    return own.where((distance_m >= range_m[0]) & (distance_m < range_m[1]))


def _gains(truth: Stack, found: Stack, is_easy: Array, min_iou: float) -> Array:
    """Per detection, what letting it in adds to the matches, the easy ones, and their headings."""

    def worth(boxes: Array, detections: Array) -> Array:
        heading = 1 - box_errors.yaw_rad(truth.boxes[boxes], found.boxes[detections]) / np.pi
        return np.column_stack([np.ones(len(boxes)), is_easy[boxes], heading])

    overlaps, gains = Overlaps(truth, found, min_iou), np.zeros((len(found), 3))
    boxes, detections = overlaps.lone()
    gains[detections] = worth(boxes, detections)
    for boxes, detections, ious in overlaps.tangles():
        totals = []
        for admitted in range(1, len(detections) + 1):
            row, column = linear_sum_assignment(ious[:, :admitted], maximize=True)
            real = ious[row, column] > 0
            totals.append(worth(boxes[row[real]], detections[column[real]]).sum(axis=0))
        gains[detections] = np.diff(totals, axis=0, prepend=0)
    return gains


def _areas(precisions: Array, recalls: Array) -> Array:
    """From the highest recall down, under the best precision so far. A long gap is not bridged."""
    recalls = np.pad(np.nan_to_num(recalls), ((0, 0), (0, 1)))
    precisions = np.pad(np.nan_to_num(precisions), ((0, 0), (0, 1))) * (recalls > 0)
    order = np.lexsort((-precisions, -recalls))
    best = np.maximum.accumulate(np.take_along_axis(precisions, order, 1), axis=1)
    gaps = -np.diff(np.take_along_axis(recalls, order, 1))
    flat = _MAX_RECALL_GAP * np.maximum(np.ceil((gaps - 1e-6) / _MAX_RECALL_GAP) - 1, 0)
    return (flat * best[:, :-1] + (gaps - flat) * (best[:, :-1] + best[:, 1:]) / 2).sum(axis=1)
