"""The attack really attacked. If a check fails, all of that attack's criteria are inconclusive."""

import pytest

from lidar_gate.cli.expect import Expect
from lidar_gate.criteria import validity
from lidar_gate.criteria.trials import Trials

pytestmark = pytest.mark.validity


def test_gradient(trials: Trials, expect: Expect) -> None:
    """On every frame with objects to aim at, a finite gradient reached the points."""
    expect.holds(validity.gradient(trials))


def test_budget(trials: Trials, expect: Expect) -> None:
    """Every edit, and every search, kept within the budget."""
    expect.holds(validity.budget(trials))


def test_control(trials: Trials, expect: Expect) -> None:
    """The attack did no worse, beyond chance, than a random edit of the same size."""
    expect.holds(validity.control(trials))
