"""The per-object table: one row for each labelled object under test."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.criteria.catalog import CriteriaSettings
from lidar_gate.geometry.matching import match_by_centre
from lidar_gate.runner.trial import Trial


def _joined(arrays: Sequence[Array], like: Array) -> Array:
    return np.concatenate([like, *arrays])


_NO_INDICES, _NO_BOXES = np.zeros(0, dtype=np.int64), np.zeros((0, 7))


@dataclass(frozen=True)
class Objects:
    frame: Array
    label: Array
    box: Array
    points: Array

    @classmethod
    def of(cls, trials: Sequence[Trial], tested_labels: Sequence[int]) -> "Objects":
        frame = np.repeat(np.arange(len(trials)), [len(trial.labels) for trial in trials])
        label = _joined([trial.labels for trial in trials], _NO_INDICES)
        box = _joined([trial.boxes for trial in trials], _NO_BOXES)
        points = _joined([trial.points for trial in trials], _NO_INDICES)
        tested = np.isin(label, tested_labels)
        return cls(frame[tested], label[tested], box[tested], points[tested])

    @property
    def distance_m(self) -> Array:
        return np.linalg.norm(self.box[:, :3], axis=1)


@dataclass(frozen=True)
class Matches:
    """How the objects fared in one view of the frames, such as the clean or the attacked one."""

    score: Array
    """Per object; not a number where it has no match."""
    box: Array
    false_frame: Array
    """Per detection that matches no object."""
    false_label: Array

    @classmethod
    def of(
        cls, trials: Sequence[Trial], view: str, objects: Objects, settings: CriteriaSettings
    ) -> "Matches":
        score, box = np.full(len(objects.frame), np.nan), np.full(objects.box.shape, np.nan)
        false_labels = []
        starts = np.searchsorted(objects.frame, np.arange(len(trials) + 1))
        for trial, start, end in zip(trials, starts, starts[1:], strict=False):
            found = trial.found[view].above(settings.score_threshold)
            truth = objects.box[start:end], objects.label[start:end]
            matched = match_by_centre(found, *truth, settings.match_radius_m)
            rows, taken = start + np.flatnonzero(matched >= 0), matched[matched >= 0]
            score[rows], box[rows] = found.scores[taken], found.boxes[taken]
            false_labels.append(np.delete(found.labels, taken))
        false_frame = np.repeat(np.arange(len(trials)), list(map(len, false_labels)))
        return cls(score, box, false_frame, _joined(false_labels, _NO_INDICES))

    @property
    def found(self) -> Array:
        return np.isfinite(self.score)
