"""Turns a measurement into the test's outcome."""

import pytest

from lidar_gate.cli.session import RESULT, Gate
from lidar_gate.criteria.bootstrap import Measurement
from lidar_gate.criteria.catalog import Case
from lidar_gate.criteria.trials import Trials
from lidar_gate.criteria.validity import Check
from lidar_gate.criteria.verdicts import Result, judge, judge_validity


class Expect:
    def __init__(self, item: pytest.Item, gate: Gate, case: Case, trials: Trials) -> None:
        self._item, self._gate, self._case, self._trials = item, gate, case, trials

    def within_limit(self, measurement: Measurement) -> None:
        __tracebackhide__ = True
        self._conclude(judge(self._case, measurement, self._trials, self._gate.settings.limits))

    def holds(self, check: Check) -> None:
        __tracebackhide__ = True
        self._conclude(judge_validity(self._case, check, self._trials))

    def _conclude(self, result: Result) -> None:
        __tracebackhide__ = True
        self._item.stash[RESULT] = result
        if result.xfail:
            pytest.xfail(f"{result.xfail}: {result.message}")
        if result.verdict == "skipped":
            pytest.skip(result.message)
        if result.verdict != "passed":
            pytest.fail(result.message, pytrace=False)
