"""The boxes of many frames in flat arrays, so that no score loops over frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.geometry.matching import near_pairs
from lidar_gate.runner.trial import Trial


def _joined(arrays: Sequence[Array], dtype: type, *shape: int) -> Array:
    return np.concatenate(arrays) if arrays else np.zeros((0, *shape), dtype)


@dataclass(frozen=True)
class Stack:
    frame: Array
    rank: Array
    """Its place within the frame. Detections come by falling score."""
    boxes: Array
    labels: Array
    scores: Array

    @classmethod
    def of_boxes(cls, boxes: Sequence[Array]) -> "Stack":
        sizes = np.array(list(map(len, boxes)), dtype=np.int64)
        frame = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        rank = (np.arange(len(frame)) - (sizes.cumsum() - sizes)[frame]).astype(np.int32)
        nothing = np.zeros_like(frame)
        return cls(frame, rank, _joined(boxes, np.float32, 7), nothing, nothing)

    @classmethod
    def of_labels(cls, trials: Sequence[Trial]) -> "Stack":
        labels = _joined([trial.labels for trial in trials], np.int64)
        return replace(cls.of_boxes([trial.boxes for trial in trials]), labels=labels)

    @classmethod
    def of_found(cls, trials: Sequence[Trial], view: str, above: float | None = None) -> "Stack":
        found = [t.found[view] if above is None else t.found[view].above(above) for t in trials]
        return replace(
            cls.of_boxes([each.boxes for each in found]),
            labels=_joined([each.labels for each in found], np.int64),
            scores=_joined([each.scores for each in found], np.float32),
        )

    def __len__(self) -> int:
        return len(self.frame)

    def where(self, keep: Array) -> "Stack":
        rows = np.flatnonzero(keep) if keep.dtype == bool else keep
        return Stack(*(values[rows] for values in vars(self).values()))

    def column(self, by_frame: Sequence[Array]) -> Array:
        """Each box's entry, from one array a frame that has an entry for each box of that frame."""
        starts = np.cumsum([0, *map(len, by_frame)])
        return _joined(by_frame, bool)[starts[self.frame] + self.rank]

    @property
    def reach_m(self) -> float:
        """More than the distance from any box's centre to its corners."""
        return float(np.hypot(self.boxes[:, 3], self.boxes[:, 4]).max(initial=0)) / 2 + 0.01

    def pairs_with(
        self, other: "Stack", radius_m: float, same_class: bool = True
    ) -> tuple[Array, Array, Array]:
        """See `near_pairs`. Only boxes of one frame pair up."""
        classes = 1 + max(each.labels.max(initial=0) for each in (self, other))
        ours, theirs = (x.frame * np.int64(classes) + x.labels * same_class for x in (self, other))
        return near_pairs(self.boxes, ours, other.boxes, theirs, radius_m)
