"""From a measurement and its limit to one of four verdicts, with the reason in words."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from lidar_gate.criteria import metrics, validity
from lidar_gate.criteria.bootstrap import Measurement
from lidar_gate.criteria.catalog import REGIONS, Case
from lidar_gate.criteria.limits import Limit, Limits
from lidar_gate.criteria.trials import Trials
from lidar_gate.runner.plan import NO_ATTACK

Verdict = Literal["passed", "failed", "inconclusive", "skipped"]

_METRIC_WORDS = {"asr": "ASR", "ap": "AP", "ap_drop": "AP drop"}
_SLICE_WORDS = {
    "car": "cars",
    "safety_critical": "safety-critical objects",
    "mid": "mid-range objects",
    "medium": "medium-density objects",
    **{region: f"edits to {region} points" for region in REGIONS},
}


@dataclass(frozen=True)
class Result:
    case: Case
    measurement: Measurement
    limit: Limit | None
    verdict: Verdict
    message: str

    @property
    def xfail(self) -> str | None:
        """The reason why this failure is known. It never excuses an inconclusive test."""
        return self.limit.rule.xfail if self.limit and self.verdict == "failed" else None

    @property
    def close(self) -> bool:
        if self.limit is None or self.verdict != "passed":
            return False
        return any(map(self.limit.rule.is_broken_by, (self.measurement.low, self.measurement.high)))


def judge(case: Case, measured: Measurement, trials: Trials, limits: Limits) -> Result:
    limit = limits.of(case)

    def result(verdict: Verdict, reason: str) -> Result:
        who = _SLICE_WORDS.get(case.slice, f"{case.slice} objects")
        return Result(case, measured, limit, verdict, f"{who}: {reason}")

    if doubt := _missing_work(trials) or _doubt_in_attack(case, trials, limits):
        return result("inconclusive", f"inconclusive, since {doubt}")
    if shortage := _shortage(measured, trials, limit):
        if limits.user_names_slice_of(case):
            return result("inconclusive", f"inconclusive, since your rule names it but {shortage}")
        return result("skipped", shortage)
    if not math.isfinite(measured.value):
        return result("inconclusive", f"inconclusive, since {case.metric} is not a finite number")
    broken = limit.rule.is_broken_by(measured.value)
    return result("failed" if broken else "passed", _comparison(case.metric, measured, limit))


def judge_validity(case: Case, check: validity.Check, trials: Trials) -> Result:
    def result(verdict: Verdict, message: str) -> Result:
        return Result(case, check.measurement, None, verdict, message)

    if check.fault:
        return result("failed", check.fault)
    if doubt := _missing_work(trials):
        return result("inconclusive", f"inconclusive, since {doubt}")
    if not check.measurement.count:
        return result("skipped", "the attack had no object to aim at")
    return result("passed", f"the {case.metric} check holds")


def _missing_work(trials: Trials) -> str | None:
    if not trials.missing:
        return None
    frames = len(trials.missing) + len(trials.by_frame)
    frame_id, reason = next(iter(trials.missing.items()))
    return (
        f"work is missing on {len(trials.missing)} of {frames} frames. Frame {frame_id}: {reason}"
    )


def _doubt_in_attack(case: Case, trials: Trials, limits: Limits) -> str | None:
    if case.attack == NO_ATTACK:
        return None
    if fault := validity.first_fault(trials):
        return fault
    # An object that is never found cannot be lost, so a blind detector would look robust.
    slice_name = "all" if case.slice in REGIONS else case.slice
    clean = replace(case, attack=NO_ATTACK, criterion="clean", metric="recall", slice=slice_name)
    recall, limit = metrics.recall(trials, slice_name), limits.of(clean)
    if recall.count >= trials.settings.min_objects and limit.rule.is_broken_by(recall.value):
        return f"the clean {_comparison('recall', recall, limit)}"
    return None


def _shortage(measured: Measurement, trials: Trials, limit: Limit) -> str | None:
    if measured.count < trials.settings.min_objects:
        return (
            f"there are only {measured.count} objects, and {trials.settings.min_objects} are needed"
        )
    if not limit.is_users and measured.ceiling < limit.rule.bound:
        return f"on {measured.count} objects even a perfect detector scores {measured.ceiling:.2f}"
    return None


def _comparison(metric: str, measured: Measurement, limit: Limit) -> str:
    bound = limit.rule.bound
    # Enough digits that a value never looks equal to the limit which it breaks.
    digits = next((n for n in range(2, 9) if f"{measured.value:.{n}f}" != f"{bound:.{n}f}"), 2)
    value, low, high = (f"{x:.{digits}f}" for x in (measured.value, measured.low, measured.high))
    interval = f"{low} to {high}, " if math.isfinite(measured.low) else ""
    side = "below" if limit.rule.max is None else "above"
    shown = f"{bound:.2f}" if round(bound, 2) == bound else f"{bound:g}"
    return (
        f"{_METRIC_WORDS.get(metric, metric)} {value} ({interval}{measured.count} objects) is "
        f"{side if limit.rule.is_broken_by(measured.value) else 'within'} the limit {shown}, "
        f"set by {limit}"
    )
