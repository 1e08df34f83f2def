"""Objects survive edits to their core (the box scaled by 0.8), and edits to their shell."""

import pytest

from lidar_gate.cli.expect import Expect
from lidar_gate.criteria import metrics
from lidar_gate.criteria.trials import Trials

pytestmark = pytest.mark.region


def test_asr(trials: Trials, slice_name: str, expect: Expect) -> None:
    """The share of objects lost when only the edits in this region are kept."""
    expect.within_limit(metrics.success_ratio(trials, slice_name, view=slice_name))
