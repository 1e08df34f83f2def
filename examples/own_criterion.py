"""A criterion of your own:  lidar-gate run --plugin examples/own_criterion.py"""

import numpy as np
import pytest

from lidar_gate.extend import Expect, Rule, Trials, mean_of


def lidar_gate_criteria() -> dict[str, list[Rule]]:
    """A criterion is its tests' default limits: one for each metric and slice."""
    return {"lane": [Rule(metric="lost_in_lane", max=0.6)]}


@pytest.mark.lane
def test_lost_in_lane(trials: Trials, slice_name: str, expect: Expect) -> None:
    """Of the objects found within 7 m of the vehicle's line, the share that is lost."""
    in_lane = trials.objects_in(slice_name) & (np.abs(trials.objects.boxes[:, 1]) < 7)
    lost = ~trials.matches("attacked").found
    expect.within_limit(mean_of(trials, lost, among=in_lane & trials.matches("clean").found))
