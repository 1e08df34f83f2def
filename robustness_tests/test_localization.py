"""The objects that survive an attack keep accurate boxes."""

import pytest

from lidar_gate.cli.expect import Expect
from lidar_gate.criteria import box_errors, metrics
from lidar_gate.criteria.trials import Trials

pytestmark = pytest.mark.localization


def test_translation_increase_m(trials: Trials, slice_name: str, expect: Expect) -> None:
    """The mean rise in the distance between the box's centre and the label's, in xy."""
    expect.within_limit(metrics.error_increase(trials, slice_name, box_errors.translation_m))


def test_scale_increase(trials: Trials, slice_name: str, expect: Expect) -> None:
    """The mean rise in 1 - IoU, with centres and headings aligned."""
    expect.within_limit(metrics.error_increase(trials, slice_name, box_errors.scale))


def test_yaw_increase_rad(trials: Trials, slice_name: str, expect: Expect) -> None:
    """The mean rise in the heading error, which runs from 0 to π."""
    expect.within_limit(metrics.error_increase(trials, slice_name, box_errors.yaw_rad))
