"""KITTI's average precision: 3D IoU, moderate difficulty, 40 recall positions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from lidar_gate.arrays import Array
from lidar_gate.criteria.bootstrap import Bootstrap
from lidar_gate.criteria.scoring.overlaps import Overlaps
from lidar_gate.criteria.scoring.scorer import BaseScorer, ClassAp
from lidar_gate.criteria.stack import Stack
from lidar_gate.datasets import kitti
from lidar_gate.datasets.frame import lifted
from lidar_gate.datasets.kitti_labels import CLASSES, MODERATE_MIN_HEIGHT_PX
from lidar_gate.geometry.boxes import corner_offsets_xy
from lidar_gate.runner.trial import Trial

_MIN_IOUS = {"Car": 0.7, "Pedestrian": 0.5, "Cyclist": 0.5}
_LOOKALIKES = {"Car": "Van", "Pedestrian": "Person_sitting"}
_POSITIONS = 40


class Scorer(BaseScorer):
    def __init__(self, trials: Sequence[Trial], view: str) -> None:
        super().__init__(trials, view)
        truth, found = Stack.of_labels(trials), Stack.of_found(trials, view)
        self._height_px = _image_heights_px(found.boxes, self._matrices("image_from_lidar", found))
        self._truth, self._found = self._upright(truth), self._upright(found)

    def _matrices(self, name: str, stack: Stack) -> Array:
        matrices = np.array([trial.extras[name][:3] for trial in self.trials])
        return matrices.reshape(-1, 3, 4)[stack.frame]

    def _upright(self, stack: Stack) -> Stack:
        """The boxes on the camera's forward, left and up axes, where the labels were drawn."""
        floor_m = stack.boxes[:, None, :3] - stack.boxes[:, None, 5:6] / 2 * [0, 0, 1]
        right, down, forward = _each(self._matrices("camera_from_lidar", stack), floor_m)[:, 0].T
        boxes = lifted(np.column_stack([forward, -right, -down, stack.boxes[:, 3:]]))
        return replace(stack, boxes=boxes)

    def class_ap(self, label: int, name: str, bootstrap: Bootstrap) -> ClassAp:
        if name not in _MIN_IOUS:
            return ClassAp(np.full(len(bootstrap.draws), np.nan), 0)
        lookalike = CLASSES.index(_LOOKALIKES.get(name, name))
        truth = self._truth.where(np.isin(self._truth.labels, [label, lookalike]))
        valid = (truth.labels == label) & truth.column([t.extras["moderate"] for t in self.trials])
        small = self._height_px < MODERATE_MIN_HEIGHT_PX
        takes_part = (self._height_px > 0) & (small | (self._found.labels == label))
        found = self._found.where(takes_part)

        # The IoU must exceed the limit.
        overlaps = Overlaps(truth, found, np.nextafter(_MIN_IOUS[name], 1))
        table = _outcomes(overlaps, valid, small[takes_part], found.scores)
        order = (-found.scores).argsort(kind="stable")
        table, unit = table[order], bootstrap.unit[found.frame[order]]
        objects = bootstrap.totals(truth.frame, valid)
        aps = map(_area, [table] * len(objects), (row[unit] for row in bootstrap.draws), objects)
        ceiling = min(1.0, (valid.sum() - 1) / _POSITIONS)
        return ClassAp(np.array(list(aps)), int(valid.sum()), ceiling)


def _outcomes(overlaps: Overlaps, valid: Array, small: Array, scores: Array) -> Array:
    """A row for each detection, from which any sample of frames is scored.

    It holds the score, whether it is a hit when thresholds are chosen, and the true and false
    positives that appear once the threshold lets it in.
    """
    table = np.column_stack([scores, np.zeros((len(scores), 2)), ~small]).astype(float)
    boxes, detections = overlaps.lone()
    table[detections, 1:] = np.outer(valid[boxes] & ~small[detections], [1, 1, 0])
    for boxes, detections, ious in overlaps.tangles():
        counted = valid[boxes, None] & ~small[detections]
        by_overlap, totals = (ious > 0) * np.where(small[detections], 1, 1 + ious), []
        for admitted in range(1, len(detections) + 1):
            hit, taken = _assign(by_overlap[:, :admitted], counted)
            totals.append((hit.sum(), (~small[detections[:admitted]] & ~taken).sum()))
        table[detections, 1] = _assign((ious > 0) * scores[detections], counted)[0]
        table[detections, 2:] = np.diff(totals, axis=0, prepend=0)
    return table


def _assign(preference: Array, counted: Array) -> tuple[Array, Array]:
    """Each object in turn takes its favourite free detection. Gives hits, and all taken."""
    hit, taken = np.zeros((2, preference.shape[1]), dtype=bool)
    for row, liking in enumerate(preference):
        if (free := liking * ~taken).any():
            chosen = free.argmax()
            taken[chosen], hit[chosen] = True, counted[row, chosen]
    return hit, taken


def _each(matrices: Array, xyz_m: Array) -> Array:
    """`(N, K, 3)` points, each row through its own 3 x 4 matrix."""
    return xyz_m @ matrices[:, :, :3].transpose(0, 2, 1) + matrices[:, None, :, 3]


def _image_heights_px(boxes: Array, image_from_lidar: Array) -> Array:
    """How tall each box is in the image, or 0 if it lies outside."""
    sizes, yaws = torch.from_numpy(boxes[:, 3:5]), torch.from_numpy(boxes[:, 6])
    xy_m = np.tile(boxes[:, None, :2] + corner_offsets_xy(sizes, yaws).numpy(), (1, 2, 1))
    z_m = boxes[:, 2:3] + boxes[:, 5:6] * np.repeat([-0.5, 0.5], 4)
    pixels, depth_m = kitti.to_pixels(_each(image_from_lidar, np.dstack([xy_m, z_m])))
    pixels = pixels.clip(0, kitti.IMAGE_SIZE_PX)
    width_px, height_px = (pixels.max(axis=1) - pixels.min(axis=1)).T
    return height_px * (width_px > 0) * (depth_m.max(axis=1) > 0)


def _area(table: Array, weight: Array, objects: float) -> float:
    if not objects:
        return np.nan
    scores, is_hit, true, false = table.T
    hit_scores = scores.repeat((weight * is_hit).astype(int))
    thresholds = hit_scores[_sampled(len(hit_scores), int(objects))]
    admitted = np.searchsorted(-scores, -thresholds, "right") - 1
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
