"""Objects survive the clouds that were made on the run's other models."""

import pytest

from lidar_gate.cli.expect import Expect
from lidar_gate.criteria.verdicts import Combined

pytestmark = pytest.mark.transfer


def test_transfer_asr(worst_transfer: Combined, expect: Expect) -> None:
    """The share of objects lost, to whichever other model's clouds do the most harm."""
    expect.within_limit(worst_transfer)
