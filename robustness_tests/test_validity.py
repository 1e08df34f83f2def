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


def test_repeatable(trials: Trials, expect: Expect) -> None:
    """With the same seed, the same cloud gets the same scores."""
    expect.holds(validity.repeatable(trials))


def test_agreement(trials: Trials, expect: Expect) -> None:
    """`candidates` sees what `predict` sees, on the clean cloud and on the attacked one."""
    expect.holds(validity.agreement(trials))


def test_direction(trials: Trials, expect: Expect) -> None:
    """A small step against the gradient weakens the objects."""
    expect.holds(validity.direction(trials))


def test_progress(trials: Trials, expect: Expect) -> None:
    """The search lowered the objects' scores, as a fresh prediction gives them."""
    expect.holds(validity.progress(trials))


def test_large_budget(trials: Trials, expect: Expect) -> None:
    """An attack that loses few objects does lose them with a far larger budget."""
    expect.holds(validity.large_budget(trials))


def test_black_box(trials: Trials, expect: Expect) -> None:
    """No black-box search with the same budget does better, beyond chance."""
    expect.holds(validity.black_box(trials))


def test_edited(trials: Trials, expect: Expect) -> None:
    """The corruption changed some cloud."""
    expect.holds(validity.edited(trials))


def test_reads_cloud(trials: Trials, expect: Expect) -> None:
    """The detector loses objects whose points are taken away."""
    expect.holds(validity.reads_cloud(trials))


def test_coverage(trials: Trials, expect: Expect) -> None:
    """The surrogate finds, and so attacks, the objects that the detector finds."""
    expect.holds(validity.coverage(trials))
