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

    def equals(self, other: "ScoredBoxes") -> bool:
        """But for the rounding of other threads or another CPU."""
        return self.equals_within(1e-3, other)

    def equals_within(self, tolerance: float, other: "ScoredBoxes") -> bool:
        """Close scores may trade places, so each box is looked for among all of the other's."""
        ours, theirs = (np.column_stack([x.boxes, x.scores, x.labels]) for x in (self, other))
        alike = (np.abs(ours[:, None] - theirs) <= tolerance).all(axis=2)
        return len(ours) == len(theirs) and bool(alike.any(0).all() and alike.any(1).all())


def match_by_centre(found: ScoredBoxes, boxes: Array, labels: Array, radius_m: float) -> Array:
    """Per labelled box, the index of its detection or -1.

    By falling score, each detection takes the nearest free box of its class within the radius.
    """
    taken, by = match_pairs(*near_pairs(found.boxes, found.labels, boxes, labels, radius_m)[:2])
    matched = np.full(len(boxes), -1)
    matched[taken] = by
    return matched


def near_pairs(
    a: Array, a_group: Array, b: Array, b_group: Array, radius_m: float
) -> tuple[Array, Array, Array]:
    """Indices into a and b, and the xy distance, of the pairs in one group within the radius.

    They come in the order of a, and then nearest first.
    """
    # The groups lie side by side along x, so that one sorted search serves them all.
    a_x, b_x, window_m = a[:, 0].astype(float), b[:, 0].astype(float), radius_m + 0.01
    edge_m = np.abs(b_x).max(initial=0) + 2 * window_m
    a_key, b_key = 3 * edge_m * a_group + a_x.clip(-edge_m, edge_m), 3 * edge_m * b_group + b_x
    by_key, probes = b_key.argsort(), a_key.argsort()
    first, end = (np.searchsorted(b_key[by_key], a_key[probes] + d) for d in (-window_m, window_m))
    sizes = end - first
    i = probes.repeat(sizes)
    j = by_key[np.arange(len(i)) + (first - sizes.cumsum() + sizes).repeat(sizes)]
    gap_m = np.hypot(a_x[i] - b_x[j], a[i, 1].astype(float) - b[j, 1])
    near = np.flatnonzero(gap_m < radius_m)
    order = near[np.lexsort((j[near], gap_m[near], i[near]))]
    return i[order], j[order], gap_m[order]


def match_pairs(detection: Array, box: Array) -> tuple[Array, Array]:
    """The boxes and detections that match, when each pair in turn is taken if both are free."""
    taken, by = [box[:0]], [detection[:0]]
    while len(box):
        # A pair that comes first for both its detection and its box is sure to be taken.
        first = np.unique(box, return_index=True)[1]
        sure = first[np.diff(detection, prepend=-1)[first] != 0]
        taken.append(box[sure])
        by.append(detection[sure])
        free = ~np.isin(box, taken[-1]) & ~np.isin(detection, by[-1])
        detection, box = detection[free], box[free]
    return np.concatenate(taken), np.concatenate(by)
