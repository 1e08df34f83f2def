"""Changes that mean nothing keep the confident detections. hypothesis seeks one that does not."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from lidar_gate.cli.expect import Expect

if TYPE_CHECKING:
    from lidar_gate.runner.invariants import Subject

pytestmark = pytest.mark.invariants

# A counter-example shrinks towards the start of each list.
METRES = [0.0, 0.03, -0.1, 0.25, -0.5, 1.0]


def test_reordered(subject: Subject, expect: Expect) -> None:
    """The points come in another order. A full voxel then keeps others."""
    expect.for_all(subject.reordered, seed=range(3))


def test_duplicated(subject: Subject, expect: Expect) -> None:
    """Some of the points come twice."""
    expect.for_all(subject.duplicated, percent=[1, 10, 50])


def test_out_of_range(subject: Subject, expect: Expect) -> None:
    """There are also points far beyond any LiDAR's range."""
    expect.for_all(subject.with_far_points, points=[1, 10, 1000], distance_m=[500, 10_000])


def test_shifted(subject: Subject, expect: Expect) -> None:
    """The whole scene moves by up to a metre."""
    expect.for_all(subject.moved, x_m=METRES, y_m=METRES)


def test_turned(subject: Subject, expect: Expect) -> None:
    """The whole scene turns about the sensor by up to ten degrees."""
    expect.for_all(subject.moved, degrees=[0.5, -1, 2, -5, 10])


def test_batched(subject: Subject, expect: Expect) -> None:
    """The frame shares its batch with other clouds, and no score changes."""
    expect.for_all(subject.batched, before=[1, 0], after=[1])


def test_tiny_clouds(subject: Subject, expect: Expect) -> None:
    """An empty or tiny cloud gives finite output."""
    expect.for_all(subject.tiny, needs_objects=False, points=[0, 1, 5], all_alike=[False, True])
