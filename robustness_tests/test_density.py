"""Objects survive however many points they hold: sparse (under 20), medium, dense (from 100)."""

import pytest

from lidar_gate.cli.expect import Expect
from lidar_gate.criteria import metrics
from lidar_gate.criteria.trials import Trials

pytestmark = pytest.mark.density


def test_asr(trials: Trials, slice_name: str, expect: Expect) -> None:
    """The share lost, by the clean count, so that an object keeps its slice between versions."""
    expect.within_limit(metrics.success_ratio(trials, slice_name))
