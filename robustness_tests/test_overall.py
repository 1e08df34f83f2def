"""The detector holds up under all of the attacks, and all of the corruptions, taken together."""

import pytest

from lidar_gate.cli.expect import Expect
from lidar_gate.criteria.baseline import ModelBaseline
from lidar_gate.criteria.overall import Overall

pytestmark = pytest.mark.overall


def test_survival(overall: Overall, expect: Expect) -> None:
    """The worst case: of the objects found when clean, the share that survives every attack."""
    expect.within_limit(overall.survival())


def test_resilience(overall: Overall, expect: Expect) -> None:
    """The mean resilience rate: the mean of corrupted AP over clean AP."""
    expect.within_limit(overall.resilience())


def test_corruption_error(overall: Overall, baseline: ModelBaseline, expect: Expect) -> None:
    """The mean corruption error: per corruption, 1 - AP over the baseline's 1 - AP."""
    expect.within_limit(overall.corruption_error(baseline.corrupted_aps))
