"""nuScenes' average precision, in which a match is a matter of centre distance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.geometry.matching import match_by_centre
from lidar_gate.runner.trial import Trial

_MATCH_RADII_M = (0.5, 1.0, 2.0, 4.0)
_RANGES_M = {
    **dict.fromkeys(["car", "truck", "bus", "trailer", "construction_vehicle"], 50.0),
    **dict.fromkeys(["pedestrian", "motorcycle", "bicycle", "cyclist"], 40.0),
    **dict.fromkeys(["traffic_cone", "barrier"], 30.0),
}
_MAX_DETECTIONS = 500
_RECALLS = np.linspace(0, 1, 101)[11:]
_MIN_PRECISION = 0.1


def class_ap(
    trials: Sequence[Trial], view: str, label: int, name: str, weights: Array
) -> tuple[Array, int, float]:
    """The AP under each row of frame weights, the objects that count, and the best possible AP."""

    def counted(boxes: Array, labels: Array) -> Array:
        return (labels == label) & (np.linalg.norm(boxes[:, :2], axis=1) < _RANGES_M[name.lower()])

    objects = np.zeros(len(trials), dtype=int)
    rows = [np.zeros((0, 2 + len(_MATCH_RADII_M)))]
    for frame, trial in enumerate(trials):
        boxes, found = _levelled(trial.boxes, trial), trial.found[view]
        truth = counted(boxes, trial.labels) & trial.extras.get("has_returns", trial.points > 0)
        found = replace(found, boxes=_levelled(found.boxes, trial))
        found = found.where(np.arange(len(found.scores)) < _MAX_DETECTIONS)
        found = found.where(counted(found.boxes, found.labels))
        index = np.arange(len(found.scores))
        hits = [
            np.isin(index, match_by_centre(found, boxes[truth], trial.labels[truth], radius_m))
            for radius_m in _MATCH_RADII_M
        ]
        objects[frame] = truth.sum()
        rows.append(np.column_stack([found.scores, np.full(len(index), frame), *hits]))

    table = np.concatenate(rows)
    # Of equal scores, the official evaluator takes the later detection first.
    table = table[table[:, 0].argsort(kind="stable")[::-1]]
    frames, hit = table[:, 1].astype(int), table[:, 2:].T.astype(bool)
    aps = [_area(hit.repeat(row[frames], axis=1), row @ objects) for row in weights]
    return np.array(aps), int(objects.sum()), 1.0


def _levelled(boxes: Array, trial: Trial) -> Array:
    """Centres where the official evaluator has them: level with the map, about the vehicle."""
    level_from_lidar = trial.extras.get("level_from_lidar", np.eye(3, 4))
    return boxes[:, :3] @ level_from_lidar[:, :3].T + level_from_lidar[:, 3]


def _area(hits: Array, objects: int) -> float:
    if not objects or not hits.size:
        return 0.0 if objects else np.nan
    found = hits.cumsum(axis=1)
    precisions = found / np.arange(1, hits.shape[1] + 1)
    curves = [
        np.interp(_RECALLS, r, p, right=0) for r, p in zip(found / objects, precisions, strict=True)
    ]
    return float(np.maximum(np.array(curves) - _MIN_PRECISION, 0).mean() / (1 - _MIN_PRECISION))
