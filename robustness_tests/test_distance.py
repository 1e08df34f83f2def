"""Objects survive at every range: near (under 20 m), mid (to 35 m) and far (to 50 m)."""

import pytest

from lidar_gate.cli.expect import Expect
from lidar_gate.criteria import metrics
from lidar_gate.criteria.trials import Trials

pytestmark = pytest.mark.distance


def test_asr(trials: Trials, slice_name: str, expect: Expect) -> None:
    """The share of objects lost, by the 3D distance from the sensor to the label's centre."""
    expect.within_limit(metrics.success_ratio(trials, slice_name))
