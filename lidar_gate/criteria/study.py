"""What the study's tables and figures need of one model and attack, beyond the tests' values."""

from typing import Any

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.criteria import box_errors
from lidar_gate.criteria.metrics import mean_of
from lidar_gate.criteria.objects import Matches
from lidar_gate.criteria.trials import Trials

THRESHOLDS = (0.10, 0.15, 0.17, 0.20, 0.25)
DENSITY_EDGES = (0, 5, 10, 20, 50, 100, 200, 500)
ERRORS = {
    "translation (m)": box_errors.translation_m,
    "scale": box_errors.scale,
    "yaw (rad)": box_errors.yaw_rad,
}


def study_of(trials: Trials) -> dict[str, Any]:
    """Each figure is a value, the ends of its interval, and a count."""

    def figure(values: Array, among: Array) -> list[float | None]:
        return mean_of(trials, values, among).figure()

    clean, attacked = trials.matches("clean"), trials.matches("attacked")
    truth, both = trials.objects.boxes, clean.found & attacked.found
    points_after = trials.objects.column([trial.points_after for trial in trials.each])
    density = np.digitize(points_after, DENSITY_EDGES) - 1
    # A match at a low threshold is also the match at every higher one that its score reaches.
    lowest = trials.settings.model_copy(update={"score_threshold": 0.0})
    before, after = (
        np.nan_to_num(Matches.of(trials.each, view, trials.objects, lowest).score)
        for view in ("clean", "attacked")
    )
    return {
        "errors": {
            name: [figure(error(truth, each.box), both) for each in (clean, attacked)]
            for name, error in ERRORS.items()
        },
        "asr_by_density": [
            figure(~attacked.found, clean.found & (density == n)) for n in range(len(DENSITY_EDGES))
        ],
        "asr_by_threshold": [figure(after <= each, before > each) for each in THRESHOLDS],
        "usual_asr": figure(after == 0, trials.points > 0),
    }
