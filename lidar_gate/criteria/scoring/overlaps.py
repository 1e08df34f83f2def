"""The pairs of an object and a detection that overlap enough to match, over many frames."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from lidar_gate.arrays import Array
from lidar_gate.criteria.stack import Stack
from lidar_gate.geometry.iou import iou_3d

_PAIRS_PER_BLOCK = 50_000


class Overlaps:
    """Most pairs have no rival, and need no matching. The others form small tangles."""

    def __init__(self, truth: Stack, found: Stack, min_iou: float) -> None:
        # At an IoU of a half or more, each box holds the other's centre.
        assert min_iou >= 0.5
        detection, box, _ = found.pairs_with(truth, truth.reach_m, same_class=False)
        blocks = (
            torch.from_numpy(boxes.astype(float)).split(_PAIRS_PER_BLOCK)
            for boxes in (truth.boxes[box], found.boxes[detection])
        )
        ious = torch.cat(list(map(iou_3d, *blocks))).numpy()
        close = ious >= min_iou
        self._box, self._detection, self._iou = box[close], detection[close], ious[close]

        nodes = len(truth) + len(found)
        edges = self._iou, (self._box, len(truth) + self._detection)
        self._tangle = np.zeros(0, dtype=int)
        if close.any():
            self._tangle = connected_components(coo_matrix(edges, (nodes, nodes)))[1][self._box]
        self._is_lone = np.bincount(self._tangle)[self._tangle] == 1

    def lone(self) -> tuple[Array, Array]:
        """The objects and detections of the pairs that have no rival."""
        return self._box[self._is_lone], self._detection[self._is_lone]

    def tangles(self) -> Iterator[tuple[Array, Array, Array]]:
        """Objects, detections, and the matrix of their IoUs with 0 where they cannot match."""
        pairs = np.flatnonzero(~self._is_lone)
        pairs = pairs[self._tangle[pairs].argsort(kind="stable")]
        for own in np.split(pairs, np.flatnonzero(np.diff(self._tangle[pairs], prepend=-1)))[1:]:
            boxes, row = np.unique(self._box[own], return_inverse=True)
            detections, column = np.unique(self._detection[own], return_inverse=True)
            ious = np.zeros((len(boxes), len(detections)))
            ious[row, column] = self._iou[own]
            yield boxes, detections, ious
