"""Under attack the detector still finds its objects, and invents few."""

import pytest

from lidar_gate.cli.expect import Expect
from lidar_gate.criteria import metrics
from lidar_gate.criteria.trials import Trials

pytestmark = pytest.mark.classification


def test_asr(trials: Trials, slice_name: str, expect: Expect) -> None:
    """Of the objects found when clean, the share that is missed, misnamed or scored too low."""
    expect.within_limit(metrics.success_ratio(trials, slice_name))


def test_ap_drop(trials: Trials, slice_name: str, expect: Expect) -> None:
    """The fall in average precision, as a share of the clean one."""
    expect.within_limit(metrics.average_precision_drop(trials, slice_name))


def test_confidence_drop(trials: Trials, slice_name: str, expect: Expect) -> None:
    """The fall in the mean score of the objects that survive, as a share of the clean one."""
    expect.within_limit(metrics.confidence_drop(trials, slice_name))


def test_delta_fp(trials: Trials, slice_name: str, expect: Expect) -> None:
    """The rise in false detections per frame."""
    expect.within_limit(metrics.added_false_positives(trials, slice_name))


def test_delta_fn(trials: Trials, slice_name: str, expect: Expect) -> None:
    """The rise in missed objects per frame."""
    expect.within_limit(metrics.added_misses(trials, slice_name))
