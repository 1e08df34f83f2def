"""With --curve: it takes a large budget to lose the typical object."""

import pytest

from lidar_gate.attacks.budget import Budget
from lidar_gate.cli.expect import Expect
from lidar_gate.criteria import curves
from lidar_gate.criteria.trials import Trials

pytestmark = pytest.mark.curve


def test_median_budget(trials: Trials, budget: Budget, expect: Expect) -> None:
    """The multiple of the attack's budget at which half of the objects are lost."""
    expect.within_limit(curves.median_budget(trials, budget))
