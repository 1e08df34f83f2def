"""ASR against budget, and the median budget at which an object is lost."""

from typing import Any

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.attacks.budget import Budget
from lidar_gate.criteria.bootstrap import Measurement, ratio
from lidar_gate.criteria.trials import Trials
from lidar_gate.runner.trial import CURVE_DOWN, CURVE_UP


def _lost_by_budget(trials: Trials) -> Array:
    """`(budgets, objects)`, by rising budget. What a smaller budget can do, a larger one can."""
    down, up = (
        [~trials.matches(view).found for view in ("attacked", *views)]
        for views in (CURVE_DOWN, CURVE_UP)
    )
    return np.vstack([np.logical_and.accumulate(down)[:0:-1], np.logical_or.accumulate(up)])


def budgets_along(budget: Budget) -> Array:
    factors = sorted([*CURVE_DOWN.values(), 1, *CURVE_UP.values()])
    return np.array([budget.times(factor).bounds[budget.knob or ""] for factor in factors])


def _success_ratios(trials: Trials) -> Array:
    """`(budgets, resamples)`."""
    eligible = trials.matches("clean").found
    lost = [trials.totals(each, eligible) for each in _lost_by_budget(trials)]
    return ratio(np.array(lost), trials.totals(eligible, eligible))


def median_budget(trials: Trials, budget: Budget) -> Measurement:
    """As a multiple of the run's. If the largest loses under half of the objects, it is that."""
    budgets = np.r_[0, budgets_along(budget)] / budget.bounds[budget.knob or ""]
    ratios = np.pad(_success_ratios(trials), ((1, 0), (0, 0)))
    # The curve never falls, so this adds up the stretches on which it is under a half.
    under = ratio(0.5 - ratios[:-1], np.maximum(np.diff(ratios, axis=0), 1e-12)).clip(0, 1)
    return trials.bootstrap.measurement(
        np.diff(budgets) @ under, trials.matches("clean").found.sum()
    )


def curve_of(trials: Trials, budget: Budget) -> dict[str, Any]:
    """For the reports. The median is in the budget's own unit."""
    count, own = int(trials.matches("clean").found.sum()), budget.bounds[budget.knob or ""]
    return {
        "key": budget.knob,
        "budgets": budgets_along(budget).tolist(),
        "asr": [trials.bootstrap.measurement(r, count).figure() for r in _success_ratios(trials)],
        "median": median_budget(trials, budget).figure(scale=own),
    }
