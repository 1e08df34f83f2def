"""Matching detections to labelled objects by centre distance."""

from dataclasses import dataclass

import numpy as np

from lidar_gate.arrays import Array


@dataclass(frozen=True)
class ScoredBoxes:
    """Detections on the host, by falling score. `labels` index the dataset's classes."""

    boxes: Array
    scores: Array
    labels: Array

    def where(self, keep: Array) -> "ScoredBoxes":
        return ScoredBoxes(self.boxes[keep], self.scores[keep], self.labels[keep])

    def above(self, threshold: float) -> "ScoredBoxes":
        return self.where(self.scores > threshold)

    def equals_within(self, tolerance: float, other: "ScoredBoxes") -> bool:
        """Close scores may trade places, so each box is looked for among all of the other's."""
        ours, theirs = (np.column_stack([x.boxes, x.scores, x.labels]) for x in (self, other))
        alike = (np.abs(ours[:, None] - theirs) <= tolerance).all(axis=2)
        return len(ours) == len(theirs) and bool(alike.any(0).all() and alike.any(1).all())


def match_by_centre(found: ScoredBoxes, boxes: Array, labels: Array, radius_m: float) -> Array:
    """Per labelled box, the index of its detection or -1.

    By falling score, each detection takes the nearest free box of its class within the radius.
    """
    gap_m = np.linalg.norm(found.boxes[:, None, :2] - boxes[None, :, :2], axis=-1)
    detection, box = np.nonzero((gap_m < radius_m) & (found.labels[:, None] == labels))
    order = np.lexsort((gap_m[detection, box], detection))
    detection, box = detection[order], box[order]

    matched = np.full(len(boxes), -1)
    while len(box):
        # A pair that comes first for both its detection and its box is sure to be taken.
        sure = np.intersect1d(
            np.unique(detection, return_index=True)[1], np.unique(box, return_index=True)[1]
        )
        matched[box[sure]] = detection[sure]
        free = (matched[box] < 0) & ~np.isin(detection, detection[sure])
        detection, box = detection[free], box[free]
    return matched
