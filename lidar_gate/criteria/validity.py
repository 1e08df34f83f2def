"""Checks that an attack really attacked. A broken attack looks just like a robust detector."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from lidar_gate.criteria.bootstrap import Measurement
from lidar_gate.criteria.metrics import success_ratio
from lidar_gate.criteria.trials import Trials

_CONTROL_SIGNIFICANCE = 0.01


@dataclass(frozen=True)
class Check:
    measurement: Measurement
    fault: str | None
    """What is wrong and what to try, or None if all is well."""


def _every_trial(trials: Trials, field: str, advice: str) -> Check:
    """Its value is the share of the attacked frames that went wrong."""
    records = {frame_id: trial.record for frame_id, trial in trials.by_frame.items()}
    faults = {name: fault for name, each in records.items() if (fault := getattr(each, field))}
    attacked = sum(1 for name, each in records.items() if each.targets or name in faults)
    share = len(faults) / attacked if attacked else math.nan
    objects = sum(each.targets for each in records.values())
    fault = None
    if faults:
        frame_id, what = next(iter(faults.items()))
        fault = (
            f"the attack {what} on frame {frame_id} ({len(faults)} of {attacked} frames). {advice}"
        )
    return Check(Measurement(share, math.nan, math.nan, objects), fault)


def gradient(trials: Trials) -> Check:
    advice = (
        "The scores of candidates() must be differentiable in the points: look for detach(), "
        "no_grad(), a voxeliser without a backward pass, or a square root at zero."
    )
    return _every_trial(trials, "gradient_fault", advice)


def budget(trials: Trials) -> Check:
    return _every_trial(
        trials, "budget_fault", "Its edit was not used. This is the attack's fault."
    )


def control(trials: Trials) -> Check:
    """Its value is the ASR of a random edit of the same size. A sign test compares the two."""
    eligible = trials.matches("clean").found
    attacked, random = (trials.matches(view).found[eligible] for view in ("attacked", "control"))
    wins, losses = int((random & ~attacked).sum()), int((attacked & ~random).sum())
    fault = None
    if losses > wins and _chance_of_at_most(wins, wins + losses) < _CONTROL_SIGNIFICANCE:
        fault = (
            f"a random edit of the same size lost {losses} objects that the attack did not, "
            f"against {wins} the other way. Check that candidates() agrees with predict(), and "
            "that its gradient points the right way."
        )
    return Check(success_ratio(trials, "all", view="control"), fault)


def _chance_of_at_most(heads: int, tosses: int) -> float:
    from scipy.special import bdtr  # Slow to import, and seldom needed.

    return float(bdtr(heads, tosses, 0.5))


CHECKS: tuple[Callable[[Trials], Check], ...] = (gradient, budget, control)


def first_fault(trials: Trials) -> str | None:
    return next((fault for check in CHECKS if (fault := check(trials).fault)), None)
