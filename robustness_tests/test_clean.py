"""Without an attack the detector works. Otherwise its robustness would mean nothing."""

import pytest

from lidar_gate.cli.expect import Expect
from lidar_gate.criteria import metrics
from lidar_gate.criteria.trials import Trials

pytestmark = pytest.mark.clean


def test_ap(trials: Trials, slice_name: str, expect: Expect) -> None:
    """The dataset's own average precision, averaged over the slice's classes."""
    expect.within_limit(metrics.average_precision(trials, slice_name))


def test_recall(trials: Trials, slice_name: str, expect: Expect) -> None:
    """The share that is found, of the objects within 50 m that hold a point."""
    expect.within_limit(metrics.recall(trials, slice_name))


def test_fp_per_frame(trials: Trials, slice_name: str, expect: Expect) -> None:
    """Detections above the score threshold that match no object."""
    expect.within_limit(metrics.false_positives(trials, slice_name))


def test_turned_share(trials: Trials, slice_name: str, expect: Expect) -> None:
    """Boxes that are turned or swapped: a wrong box convention, which centre distance hides."""
    expect.within_limit(metrics.turned_share(trials, slice_name))
