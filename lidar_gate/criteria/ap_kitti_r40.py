"""KITTI's average precision: 3D IoU, moderate difficulty, 40 recall positions."""

from collections.abc import Sequence

import numpy as np
import torch

from lidar_gate.arrays import Array
from lidar_gate.datasets import kitti
from lidar_gate.geometry.boxes import corner_offsets_xy
from lidar_gate.geometry.iou import iou_matrix
from lidar_gate.runner.trial import Trial

_MIN_IOUS = {"Car": 0.7, "Pedestrian": 0.5, "Cyclist": 0.5}
_LOOKALIKES = {"Car": "Van", "Pedestrian": "Person_sitting"}
_POSITIONS = 40


def class_ap(
    trials: Sequence[Trial], view: str, label: int, name: str, weights: Array
) -> tuple[Array, int, float]:
    """The AP under each row of frame weights, the objects that count, and the best possible AP."""
    if name not in _MIN_IOUS or not trials:
        return np.full(len(weights), np.nan), 0, np.nan
    counts, tables = zip(*(_frame_table(t, view, label, name) for t in trials), strict=True)
    frames = np.repeat(np.arange(len(trials)), list(map(len, tables)))
    table, objects = np.concatenate(tables), np.array(counts)
    order = (-table[:, 0]).argsort(kind="stable")
    aps = [_area(table[order], row[frames[order]], row @ objects) for row in weights]
    return np.array(aps), int(objects.sum()), min(1.0, (objects.sum() - 1) / _POSITIONS)


def _frame_table(trial: Trial, view: str, label: int, name: str) -> tuple[int, Array]:
    """The valid objects, and a row for each detection, by falling score.

    A row holds the score, whether it is a hit when thresholds are chosen, and the true and false
    positives that appear once the threshold lets it in. Any sample of frames is scored from these.
    """
    lookalike = kitti.CLASSES.index(_LOOKALIKES.get(name, name))
    truth = np.isin(trial.labels, [label, lookalike])
    valid = ((trial.labels == label) & trial.extras["moderate"])[truth]

    found = trial.found[view]
    height_px = _image_heights_px(found.boxes, trial.extras["image_from_lidar"])
    small = height_px < kitti.MODERATE_MIN_HEIGHT_PX
    takes_part = (height_px > 0) & (small | (found.labels == label))
    found, small = found.where(takes_part), small[takes_part]
    labelled, detected = (
        torch.from_numpy(kitti.level_with_camera(boxes, trial.extras["camera_from_lidar"]))
        for boxes in (trial.boxes[truth], found.boxes)
    )
    ious = iou_matrix(labelled, detected).numpy()
    close = ious > _MIN_IOUS[name]

    def assign(preference: Array) -> tuple[Array, Array]:
        """Each object in turn takes its favourite free detection. Gives hits, and all taken."""
        hit, taken = np.zeros((2, len(small)), dtype=bool)
        for row in np.flatnonzero(preference.any(axis=1)):
            free = preference[row] * ~taken
            if free.any():
                chosen = free.argmax()
                taken[chosen], hit[chosen] = True, valid[row] and not small[chosen]
        return hit, taken

    by_overlap = close * np.where(small, 1, 1 + ious)
    true, false = np.zeros(len(small)), np.cumsum(~small)
    for last in np.flatnonzero(close.any(axis=0)):
        hit, taken = assign(by_overlap * (np.arange(len(small)) <= last))
        true[last:] = hit.sum()
        false[last:] = np.cumsum(~small & ~taken)[last:]
    changes = np.diff([true, false], prepend=0)
    return valid.sum(), np.column_stack([found.scores, assign(close * found.scores)[0], *changes])


def _image_heights_px(boxes: Array, image_from_lidar: Array) -> Array:
    """How tall each box is in the image, or 0 if it lies outside."""
    sizes, yaws = torch.from_numpy(boxes[:, 3:5]), torch.from_numpy(boxes[:, 6])
    xy_m = np.tile(boxes[:, None, :2] + corner_offsets_xy(sizes, yaws).numpy(), (1, 2, 1))
    z_m = boxes[:, 2:3] + boxes[:, 5:6] * np.repeat([-0.5, 0.5], 4)
    pixels, depth_m = kitti.project(image_from_lidar, np.dstack([xy_m, z_m]))
    pixels = pixels.clip(0, kitti.IMAGE_SIZE_PX)
    width_px, height_px = (pixels.max(axis=1) - pixels.min(axis=1)).T
    return height_px * (width_px > 0) * (depth_m.max(axis=1) > 0)


def _area(table: Array, weight: Array, objects: int) -> float:
    if not objects:
        return np.nan
    scores, is_hit, true, false = table.T
    hit_scores = scores.repeat(weight * is_hit.astype(int))
    admitted = (
        np.searchsorted(-scores, -hit_scores[_sampled(len(hit_scores), objects)], "right") - 1
    )
    true, false = np.cumsum(weight * true)[admitted], np.cumsum(weight * false)[admitted]
    precisions = true / np.maximum(true + false, 1)
    return float(np.maximum.accumulate(precisions[::-1])[:-1].sum() / _POSITIONS)


def _sampled(hits: int, objects: int) -> list[int]:
    """Which hits, by falling score, give thresholds. The arithmetic is the official evaluator's."""
    chosen: list[int] = []
    recall, index = 0.0, 0
    while index < hits:
        index = max(index, min(int(recall * objects) - 3, hits - 1))
        short_of_it = (index + 2) / objects - recall < recall - (index + 1) / objects
        if index == hits - 1 or not short_of_it:
            chosen.append(index)
            recall += 1 / _POSITIONS
        index += 1
    return chosen
