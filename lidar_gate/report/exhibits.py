"""The worst lost objects, with all that is needed to draw them. They are kept in exhibits.json."""

from collections.abc import Collection
from typing import Any

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.criteria.catalog import REGIONS
from lidar_gate.criteria.trials import Trials
from lidar_gate.geometry.matching import ScoredBoxes

FORMAT = 1
Exhibit = dict[str, Any]

_VIEWS = ("clean", "attacked")
_PER_SLICE = 2
_NEARBY_M = 3.0


def worst_objects(
    model: str, attack: str, trials: Trials, slices: Collection[str]
) -> list[Exhibit]:
    """For each slice, the lost objects that the detector had been surest of."""
    clean, frames = trials.matches("clean"), list(trials.by_frame)
    lost = np.flatnonzero(clean.found & ~trials.matches("attacked").found)
    lost = lost[(-clean.score[lost]).argsort(kind="stable")]
    exhibits: dict[int, Exhibit] = {}
    for name in slices:
        own, shown = lost[trials.objects_in("all" if name in REGIONS else name)[lost]], 0
        # A trial keeps the points of only some of its lost objects.
        for row in own[: 10 * _PER_SLICE]:
            trial = trials.each[trials.objects.frame[row]]
            points = trial.excerpt(trials.objects.rank[row])
            if not len(points):
                continue
            box, threshold = trials.objects.boxes[row], trials.settings.score_threshold
            label = trials.objects.labels[row]
            exhibits.setdefault(row, {
                "model": model, "attack": attack, "frame": frames[trials.objects.frame[row]],
                "title": f"{trials.describe(row)}, found with a score of {clean.score[row]:.2f}",
                "score": float(clean.score[row]), "slices": [], "box": _rounded(box),
                "points": _rounded(points + np.array([0, *box[:3]])),
                **{v: _nearby(trial.found[v], box, label, threshold) for v in _VIEWS},
            })["slices"].append(name)  # fmt: skip
            if (shown := shown + 1) == _PER_SLICE:
                break
    return list(exhibits.values())


def _nearby(found: ScoredBoxes, box: Array, label: int, threshold: float) -> list[Any]:
    """Each detection's box, with its legend."""
    near = found.where(np.hypot(*(found.boxes[:, :2] - box[:2]).T) < _NEARBY_M).above(threshold / 3)
    remarks = np.select(
        [near.labels != label, near.scores <= threshold], [" (another class)", " (too weak)"], ""
    )
    rows = zip(_rounded(near.boxes[:3]), near.scores, remarks, strict=False)
    return [[found_box, f"detection, {score:.2f}{remark}"] for found_box, score, remark in rows]


def _rounded(values: Array) -> list[Any]:
    return values.astype(float).round(3).tolist()
