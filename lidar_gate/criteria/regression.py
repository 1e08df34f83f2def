"""Whether a version is worse than its baseline: a paired test on the same frames and objects.

The standard error of a difference comes from leaving out one group of frames at a time. That
serves every metric, needs little of the baseline, and reaches far enough into the tails.
"""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from lidar_gate.arrays import Array
from lidar_gate.criteria.baseline import ModelBaseline, name_of
from lidar_gate.criteria.bootstrap import Measurement, ratio
from lidar_gate.criteria.catalog import (
    CRITERIA,
    GROUPS,
    NOT_COMPARED,
    REGIONS,
    WITHOUT_ATTACK,
    Case,
)
from lidar_gate.criteria.trials import Trials

FALSE_ALARMS = 0.05
_SHARE_FOR_MAIN_TESTS = 0.8
_POWER = 0.8
_MIN_SCORES = 10
_NAMED_OBJECTS = 20


class RegressionSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    tolerance: float = Field(default=0.02, ge=0, lt=1)


@dataclass(frozen=True)
class Change:
    value: float
    """The baseline's."""
    difference: float
    low: float
    high: float
    detectable: float
    """The smallest worsening that these frames would show four times in five."""
    regressed: bool
    newly_lost: tuple[str, ...] = ()
    newly_lost_count: int = 0
    score_threshold: float | None = None
    """Where the scores are inflated, the threshold that stands for the baseline's."""


def is_main(metric: str, slice_name: str) -> bool:
    return (metric, slice_name) == ("asr", "all") or (metric == "recall" and slice_name in GROUPS)


def significance(case: Case, models: int, attacks: int) -> float:
    """A test's part of the run's false alarms, whichever tests are selected."""

    def tests(*criteria: str) -> int:
        return sum(len(slices) for name in criteria for slices in CRITERIA[name].values())

    main = len(GROUPS) + attacks
    if is_main(case.metric, case.slice):
        return FALSE_ALARMS * _SHARE_FOR_MAIN_TESTS / (models * main)
    under_attack = set(CRITERIA) - {*WITHOUT_ATTACK, *NOT_COMPARED}
    others = tests("clean") + attacks * tests(*under_attack) - main
    return FALSE_ALARMS * (1 - _SHARE_FOR_MAIN_TESTS) / (models * others)


@dataclass(frozen=True)
class Comparison:
    baseline: ModelBaseline
    tolerance: float
    models: int
    attacks: int

    def change(
        self, case: Case, measured: Measurement, trials: Trials, higher_is_worse: bool
    ) -> Change | None:
        """None if the baseline lacks this test."""
        if not (stored := self.baseline.tests.get(name_of(case))):
            return None
        theirs, alpha = np.array(stored, dtype=float), significance(case, self.models, self.attacks)
        if case.metric == "asr":
            return self._in_survivors(case, trials, float(theirs[0]), alpha)
        ours = np.array([measured.value, *measured.leave_outs])
        if len(ours) != len(theirs):
            return None
        step = 1 / measured.count if case.metric == "recall" and measured.count else 0
        return self._tested(theirs[0], ours - theirs, 1 if higher_is_worse else -1, alpha, step)

    def _in_survivors(self, case: Case, trials: Trials, value: float, alpha: float) -> Change:
        """The fall in the number of survivors, as a share of the baseline's eligible objects.

        An object that is no longer found when clean is no survivor, so blindness gains nothing.
        """
        view, among = (
            case.slice if case.slice in REGIONS else "attacked",
            trials.objects_in(case.slice),
        )
        eligible = np.array(self.baseline.clean_scores) > 0
        theirs = eligible & self.baseline.found_in(case.attack, view)
        threshold = matching_threshold(self.baseline, trials)
        ours = np.minimum(trials.matches("clean").score, trials.matches(view).score) > (
            threshold or 0
        )
        fall = ratio(trials.totals(theirs * 1.0 - ours, among), trials.totals(eligible, among))
        differences = np.array([fall[0], *trials.bootstrap.leave_outs(fall)])
        change = self._tested(value, differences, 1, alpha, 1 / max(1, (eligible & among).sum()))
        lost = np.flatnonzero(theirs & ~ours & among)
        nearest = lost[trials.distance_m[lost].argsort()][:_NAMED_OBJECTS]
        names = tuple(map(trials.describe, nearest))
        return replace(
            change, newly_lost=names, newly_lost_count=len(lost), score_threshold=threshold
        )

    def _tested(
        self, value: float, differences: Array, sign: int, alpha: float, step: float
    ) -> Change:
        """`step` is what one object changes."""
        from scipy.special import stdtrit  # Slow to import.

        difference, parts = differences[0], differences[1:][np.isfinite(differences[1:])]
        if len(parts) < 2:
            return Change(float(value), float(difference), np.nan, np.nan, np.nan, False)
        error = np.sqrt((len(parts) - 1) * parts.var())
        usual, needed, power = stdtrit(len(parts) - 1, [0.975, 1 - alpha, _POWER])
        regressed = bool(sign * difference > max(needed * error, self.tolerance))
        # A change of k objects brings an error of its own, of about the root of k.
        half = (needed + power) ** 2 * step / 2
        detectable = max(half + np.hypot(half, (needed + power) * error), self.tolerance)
        numbers = value, difference, difference - usual * error, difference + usual * error
        value, difference, low, high = map(float, numbers)
        return Change(value, difference, low, high, float(detectable), regressed)


def matching_threshold(baseline: ModelBaseline, trials: Trials) -> float | None:
    """If a version scores all things higher, the threshold that does what the baseline's did."""
    clean, threshold = trials.matches("clean"), trials.settings.score_threshold
    before = np.array(baseline.clean_scores)
    both = (before > 0) & clean.found
    theirs, ours = _logit(before[both]), _logit(clean.score[both])
    if both.sum() < _MIN_SCORES or (ours > theirs + 0.05).mean() < 0.8:
        return None
    if baseline.false_positives >= _MIN_SCORES:
        # A better detector is surer of true objects alone. Inflation lifts the false ones too.
        false = np.sort(clean.false.scores)[::-1][baseline.false_positives :]
        return float(false[0]) if len(false) else None
    # With no false ones to go by, the trend of the weaker half is followed down.
    x, y = (np.sort(each)[: len(each) // 2] for each in (theirs, ours))
    slope = min(1.0, y.std() / x.std()) if x.std() > 1e-3 else 1.0
    matching = 1 / (1 + np.exp(-(y.mean() + slope * (_logit(np.array(threshold)) - x.mean()))))
    return float(matching) if matching > threshold else None


def _logit(scores: Array) -> Array:
    return np.log(scores + 1e-6) - np.log(1 - scores + 1e-6)
