"""All the trials of one model and attack, ready to be sliced and measured."""

import importlib
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.criteria.bootstrap import Bootstrap
from lidar_gate.criteria.catalog import DENSITIES, DISTANCES, CriteriaSettings
from lidar_gate.criteria.objects import Matches
from lidar_gate.criteria.scoring.scorer import BaseScorer, ClassAp, Figures
from lidar_gate.criteria.stack import Stack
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
        checks: Collection[str] = (),
    ) -> None:
        """`checks` are the validity checks that apply."""
        self.by_frame, self.missing, self.scenes, self.checks = by_frame, missing, scenes, checks
        self.dataset, self.tested_labels, self.settings = dataset, tested_labels, settings
        self.each = list(by_frame.values())
        labelled = Stack.of_labels(self.each)
        self.objects = labelled.where(np.isin(labelled.labels, tested_labels))
        self.points = self.objects.column([trial.points for trial in self.each])
        self.distance_m = np.linalg.norm(self.objects.boxes[:, :3], axis=1)
        self.bootstrap = Bootstrap.over([scenes[frame_id] for frame_id in by_frame])
        self.rival_survivors: Array | None = None
        """Per object, under the black-box attack with the same bounds, if the run has it."""
        self._class_aps: dict[str, dict[int, ClassAp]] = {}
        self._matches: dict[str, Matches] = {}

    @cached_property
    def fault(self) -> str | None:
        """Why the attack is invalid, if it is."""
        from lidar_gate.criteria.validity import first_fault  # Which imports this.

        return first_fault(self)

    def _scorer(self, view: str) -> BaseScorer:
        # By name, because some of them need torch and collecting the tests must not.
        module = importlib.import_module(f"lidar_gate.criteria.scoring.{self.dataset.scoring}")
        return module.Scorer(self.each, view)

    def class_aps(self, view: str) -> dict[int, ClassAp]:
        if view not in self._class_aps:
            scorer, names = self._scorer(view), self.dataset.classes
            self._class_aps[view] = {
                label: scorer.class_ap(label, names[label], self.bootstrap)
                for label in self.tested_labels
            }
        return self._class_aps[view]

    def clean_figures(self) -> Figures:
        return self._scorer("clean").figures(
            {n: self.dataset.classes[n] for n in self.tested_labels}
        )

    def matches(self, view: str) -> Matches:
        if view not in self._matches:
            self._matches[view] = Matches.of(self.each, view, self.objects, self.settings)
        return self._matches[view]

    def describe(self, row: int) -> str:
        name, (x_m, y_m) = (
            self.dataset.classes[self.objects.labels[row]],
            self.objects.boxes[row, :2],
        )
        frame_id = list(self.by_frame)[self.objects.frame[row]]
        return f"{name} at x = {x_m:.1f}, y = {y_m:.1f} in frame {frame_id}"

    def labels_in(self, slice_name: str) -> list[int]:
        groups = {"car": self.dataset.car, "safety_critical": self.dataset.safety_critical}
        names = groups.get(slice_name, self.dataset.classes)
        return [label for label in self.tested_labels if self.dataset.classes[label] in names]

    def objects_in(self, slice_name: str) -> Array:
        """A mask over the objects. A region is a part of every object, so it takes them all."""
        if slice_name in DISTANCES + DENSITIES:
            return self.settings.in_bin(slice_name, self.distance_m, self.points)
        return np.isin(self.objects.labels, self.labels_in(slice_name))

    def totals(self, values: Array, among: Array) -> Array:
        """Per resample, the sum of a per-object value over some of the objects."""
        return self.bootstrap.totals(self.objects.frame[among], values[among])
