"""The per-object table: one row for each labelled object under test."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.criteria.catalog import CriteriaSettings
from lidar_gate.criteria.stack import Stack
from lidar_gate.geometry.matching import match_pairs
from lidar_gate.runner.trial import Trial


@dataclass(frozen=True)
class Matches:
    """How the objects fared in one view of the frames, such as the clean or the attacked one."""

    score: Array
    """Per object; not a number where it has no match."""
    box: Array
    false: Stack
    """The detections that match no object."""

    @classmethod
    def of(
        cls, trials: Sequence[Trial], view: str, objects: Stack, settings: CriteriaSettings
    ) -> "Matches":
        found = Stack.of_found(trials, view, above=settings.score_threshold)
        taken, by = match_pairs(*found.pairs_with(objects, settings.match_radius_m)[:2])
        score, box = np.full(len(objects), np.nan), np.full((len(objects), 7), np.nan)
        score[taken], box[taken] = found.scores[by], found.boxes[by]
        return cls(score, box, found.where(np.delete(np.arange(len(found)), by)))

    @property
    def found(self) -> Array:
        return np.isfinite(self.score)
