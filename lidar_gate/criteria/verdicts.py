"""From a measurement and its limit to one of four verdicts, with the reason in words."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from lidar_gate.criteria import metrics, validity
from lidar_gate.criteria.bootstrap import Measurement
from lidar_gate.criteria.catalog import NOT_COMPARED, REGIONS, Case
from lidar_gate.criteria.limits import Limit, Limits
from lidar_gate.criteria.regression import Change, Comparison
from lidar_gate.criteria.trials import Trials
from lidar_gate.runner.plan import NO_ATTACK

Verdict = Literal["passed", "failed", "inconclusive", "skipped"]
Doubt = Literal["broken", "invalid"]

_METRIC_WORDS = {
    "asr": "ASR",
    "ap": "AP",
    "ap_drop": "AP drop",
    "transfer_asr": "transferred ASR",
    "median_budget": "the median budget, as a multiple of the run's,",
    "survival": "the share that survives every attack",
    "resilience": "the mean resilience rate",
    "corruption_error": "the mean corruption error",
}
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
    change: Change | None = None
    """Against the baseline."""
    doubt: Doubt | None = None

    @property
    def cause(self) -> str | None:
        """Why it did not pass."""
        if self.verdict in ("passed", "skipped"):
            return None
        if self.change and self.change.regressed:
            return "regression"
        return self.doubt or ("limit" if self.verdict == "failed" else "evidence")

    @property
    def xfail(self) -> str | None:
        """Why this failure is known. It excuses no regression and no inconclusive test."""
        if self.change and self.change.regressed:
            return None
        return self.limit.rule.xfail if self.limit and self.verdict == "failed" else None

    @property
    def close(self) -> bool:
        if self.limit is None or self.verdict != "passed":
            return False
        return any(map(self.limit.rule.is_broken_by, (self.measurement.low, self.measurement.high)))


@dataclass(frozen=True)
class Combined:
    """A measurement that rests on other trials than the test's own."""

    measurement: Measurement
    words: str = ""
    doubt: tuple[Doubt, str] | None = None
    attacks: tuple[str, ...] = ()


def doubt_about(trials: Trials) -> tuple[Doubt, str] | None:
    if missing := _missing_work(trials):
        return "broken", missing
    return ("invalid", trials.fault) if trials.fault else None


def judge(
    case: Case,
    evidence: Measurement | Combined,
    trials: Trials,
    limits: Limits,
    comparison: Comparison | None = None,
) -> Result:
    combined = evidence if isinstance(evidence, Combined) else Combined(evidence)
    measured, limit = combined.measurement, limits.of(case, combined.attacks)

    def result(verdict: Verdict, reason: str) -> Result:
        who = _SLICE_WORDS.get(case.slice, f"{case.slice} objects")
        message = f"{who}: {reason}" + f". {combined.words}" * bool(combined.words)
        return Result(case, measured, limit, verdict, message)

    if why := doubt_about(trials) or combined.doubt:
        return replace(result("inconclusive", f"inconclusive, since {why[1]}"), doubt=why[0])
    if case.attack != NO_ATTACK and (doubt := _blindness(case, trials, limits)):
        return result("inconclusive", f"inconclusive, since {doubt}")
    if shortage := _shortage(measured, trials, limit):
        if limits.user_names_slice_of(case):
            return result("inconclusive", f"inconclusive, since your rule names it but {shortage}")
        return result("skipped", shortage)
    if not math.isfinite(measured.value):
        return result("inconclusive", f"inconclusive, since {case.metric} is not a finite number")
    broken = limit.rule.is_broken_by(measured.value)
    plain = result("failed" if broken else "passed", _comparison(case.metric, measured, limit))
    if comparison is None or case.criterion in NOT_COMPARED:
        return plain
    change = comparison.change(case, measured, trials, limits.higher_is_worse(case))
    if change is None:
        return result("inconclusive", "inconclusive, since the baseline's run left this test out")
    words = _against_baseline(change)
    if not change.regressed:
        return replace(plain, change=change, message=f"{plain.message}. No regression: {words}")
    worse = result("failed", f"{_METRIC_WORDS.get(case.metric, case.metric)} regressed: {words}")
    return replace(
        worse, change=change, message=f"{worse.message}. {plain.message.partition(': ')[2]}"
    )


def _against_baseline(change: Change) -> str:
    words = f"{change.difference:+.3f}"
    if math.isfinite(change.low):
        words += f" ({change.low:+.3f} to {change.high:+.3f})"
    words += f" against the baseline's {change.value:.2f}"
    if change.score_threshold:
        words += f", at a score of {change.score_threshold:.2f}, since all scores have risen"
    if change.regressed and change.newly_lost:
        examples = "; ".join(change.newly_lost[:3])
        return f"{words}; {change.newly_lost_count} newly lost, such as {examples}"
    if not change.regressed:
        shown = f"{change.detectable:.2f}" if math.isfinite(change.detectable) else "no size"
        words += f"; these frames could show a change of {shown}"
    return words


def judge_invariant(
    case: Case, measured: Measurement, limit: Limit, needed: int, where: str
) -> Result:
    def result(verdict: Verdict, message: str) -> Result:
        return Result(case, measured, limit, verdict, message)

    if measured.count < needed:
        return result("skipped", f"there are only {measured.count} confident detections")
    if not math.isfinite(measured.value):
        return result("inconclusive", f"inconclusive, since {where}")
    words = _comparison(f"{case.metric}: the share lost", measured, limit)
    is_broken = limit.rule.is_broken_by(measured.value)
    return result("failed", f"{words}. {where}") if is_broken else result("passed", words)


def judge_validity(case: Case, check: validity.Check, trials: Trials) -> Result:
    def result(verdict: Verdict, message: str, doubt: Doubt | None = None) -> Result:
        return Result(case, check.measurement, None, verdict, message, doubt=doubt)

    if doubt := _missing_work(trials):
        return result("inconclusive", f"inconclusive, since {doubt}", "broken")
    if check.fault:
        return result("failed", check.fault, "invalid")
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


def _blindness(case: Case, trials: Trials, limits: Limits) -> str | None:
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
