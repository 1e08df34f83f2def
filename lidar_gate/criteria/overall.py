"""Figures over several attacks, or several corruptions, of one model."""

from collections.abc import Iterable, Mapping

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.attacks.catalog import family_of, groups_of
from lidar_gate.criteria.bootstrap import UNKNOWN, Measurement, ratio
from lidar_gate.criteria.metrics import mean_ap, mean_of
from lidar_gate.criteria.trials import Trials
from lidar_gate.criteria.verdicts import Combined, doubt_about

# Keeps the ratio finite where the baseline made no error at all.
_LEAST_ERROR = 0.01


class Overall:
    """Keeps little of each attack, since all of their trials together would fill the memory."""

    def __init__(self, clean: Trials, each: Iterable[tuple[str, Trials]]) -> None:
        self._clean, self._attacks, self._doubt = clean, list[str](), doubt_about(clean)
        self._survives = clean.matches("clean").found
        self._aps: dict[str, Array] = {}
        for attack, trials in each:
            self._attacks.append(attack)
            if doubt := doubt_about(trials):
                self._doubt = self._doubt or (doubt[0], f"under {attack}, {doubt[1]}")
            elif self._doubt is None and groups_of(attack):
                self._aps[attack] = mean_ap(trials, "all", "attacked")[0]
            elif self._doubt is None:
                self._survives = self._survives & trials.matches("attacked").found

    def _combined(self, measurement: Measurement) -> Combined:
        names = dict.fromkeys(map(family_of, self._attacks))
        return Combined(measurement, f"Over {', '.join(names)}", self._doubt, tuple(self._attacks))

    def survival(self) -> Combined:
        if self._doubt:
            return self._combined(UNKNOWN)
        eligible = self._clean.matches("clean").found
        return self._combined(mean_of(self._clean, self._survives, eligible))

    def resilience(self) -> Combined:
        if self._doubt:
            return self._combined(UNKNOWN)
        clean, count, _ = mean_ap(self._clean, "all", "clean")
        rates = ratio(np.mean(list(self._aps.values()), axis=0), clean)
        return self._combined(self._clean.bootstrap.measurement(rates, count))

    def corruption_error(self, baseline_aps: Mapping[str, float]) -> Combined:
        if self._doubt:
            return self._combined(UNKNOWN)
        errors = []
        for corruption in dict.fromkeys(map(family_of, self._aps)):
            severities = [attack for attack in self._aps if family_of(attack) == corruption]
            ours, theirs = (
                np.maximum(1 - np.array([aps[n] for n in severities]).mean(axis=0), _LEAST_ERROR)
                for aps in (self._aps, baseline_aps)
            )
            errors.append(ours / theirs)
        count = mean_ap(self._clean, "all", "clean")[1]
        return self._combined(self._clean.bootstrap.measurement(np.mean(errors, axis=0), count))
