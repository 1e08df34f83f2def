"""All the trials of one model and attack, ready to be sliced and measured."""

from collections.abc import Mapping, Sequence

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.criteria.bootstrap import Bootstrap
from lidar_gate.criteria.catalog import DENSITIES, DISTANCES, CriteriaSettings
from lidar_gate.criteria.objects import Matches, Objects
from lidar_gate.datasets.catalog import DatasetKind
from lidar_gate.runner.trial import Trial


class Trials:
    def __init__(
        self,
        by_frame: Mapping[str, Trial],
        missing: Mapping[str, str],
        scenes: Mapping[str, str],
        dataset: DatasetKind,
        tested_labels: Sequence[int],
        settings: CriteriaSettings,
    ) -> None:
        self.by_frame, self.missing = by_frame, missing
        self.dataset, self.tested_labels, self.settings = dataset, tested_labels, settings
        self.each = list(by_frame.values())
        self.objects = Objects.of(self.each, tested_labels)
        self.bootstrap = Bootstrap([scenes[frame_id] for frame_id in by_frame])
        self.class_aps: dict[tuple[str, int], tuple[Array, int, float]] = {}
        self._matches: dict[str, Matches] = {}

    def matches(self, view: str) -> Matches:
        if view not in self._matches:
            self._matches[view] = Matches.of(self.each, view, self.objects, self.settings)
        return self._matches[view]

    def labels_in(self, slice_name: str) -> list[int]:
        groups = {"car": self.dataset.car, "safety_critical": self.dataset.safety_critical}
        names = groups.get(slice_name, self.dataset.classes)
        return [label for label in self.tested_labels if self.dataset.classes[label] in names]

    def objects_in(self, slice_name: str) -> Array:
        """A mask over the objects. A region is a part of every object, so it takes them all."""
        if slice_name in DISTANCES:
            bins = np.digitize(self.objects.distance_m, self.settings.distance_edges_m)
            return bins == DISTANCES.index(slice_name)
        if slice_name in DENSITIES:
            bins = np.digitize(self.objects.points, self.settings.density_edges)
            return bins == DENSITIES.index(slice_name)
        return np.isin(self.objects.label, self.labels_in(slice_name))

    def totals(self, values: Array, among: Array) -> Array:
        """Per resample, the sum of a per-object value over some of the objects."""
        return self.bootstrap.totals(self.objects.frame[among], values[among])
