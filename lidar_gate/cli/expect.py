"""Turns a measurement into the test's outcome."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from random import Random
from typing import TYPE_CHECKING, Any

import pytest

from lidar_gate.cli.session import RESULT, Gate
from lidar_gate.criteria.bootstrap import Measurement
from lidar_gate.criteria.catalog import Case
from lidar_gate.criteria.trials import Trials
from lidar_gate.criteria.validity import Check
from lidar_gate.criteria.verdicts import Combined, Result, judge, judge_invariant, judge_validity
from lidar_gate.errors import GateError, named
from lidar_gate.files import write_atomically

if TYPE_CHECKING:
    from lidar_gate.runner.invariants import Broken

_EXAMPLES = 6


class Expect:
    def __init__(self, item: pytest.Item, gate: Gate, case: Case, trials: Trials) -> None:
        self._item, self._gate, self._case, self._trials = item, gate, case, trials

    def within_limit(self, measurement: Measurement | Combined) -> None:
        __tracebackhide__ = True
        settings = self._gate.settings
        comparison = settings.comparison(self._case.model)
        self._conclude(judge(self._case, measurement, self._trials, settings.limits, comparison))

    def holds(self, check: Check) -> None:
        __tracebackhide__ = True
        self._conclude(judge_validity(self._case, check, self._trials))

    def for_all(
        self, change: Callable[..., Broken], needs_objects: bool = True, **choices: Sequence[Any]
    ) -> None:
        """No choice of the change's arguments breaks the limit. If one does, the least is shown."""
        __tracebackhide__ = True
        limit = self._gate.settings.limits.of(self._case)
        run = self._gate.run
        assert run is not None
        number = list(run.models).index(self._case.model)
        kept = run.board.folder / f"{number}-{self._case.metric}.invariant"
        try:
            if self._gate.settings.shards:
                with named("shard 1", "did not run this test"):
                    share, among, where = json.loads(kept.read_bytes())
            else:
                example, broken = _worst_example(
                    self._gate, change, limit.rule.is_broken_by, choices
                )
                share, among, where = broken.share, broken.among, f"With {example}: {broken.where}"
        except GateError as error:
            share, among, where = math.nan, None, str(error)
        if run.plan.shard:
            write_atomically(kept, json.dumps([share, among, where]).encode())
            pytest.skip("lidar-gate merge gives the verdict")
        measured = Measurement(share, math.nan, math.nan, among or 0)
        needed = self._trials.settings.min_objects * (needs_objects and among is not None)
        self._conclude(judge_invariant(self._case, measured, limit, needed, where))

    def _conclude(self, result: Result) -> None:
        __tracebackhide__ = True
        self._item.stash[RESULT] = result
        if result.xfail:
            pytest.xfail(f"{result.xfail}: {result.message}")
        if result.verdict == "skipped":
            pytest.skip(result.message)
        if result.verdict != "passed":
            pytest.fail(result.message, pytrace=False)


def _worst_example(
    gate: Gate,
    change: Callable[..., Broken],
    breaks: Callable[[float], bool],
    choices: dict[str, Sequence[Any]],
) -> tuple[str, Broken]:
    import hypothesis
    from hypothesis import configuration, errors, strategies

    assert gate.run is not None
    # Not .hypothesis in the user's folder.
    configuration.set_hypothesis_home_dir(gate.run.board.folder / "hypothesis")
    tried: dict[tuple[Any, ...], Broken] = {}

    def is_counter_example(values: tuple[Any, ...]) -> bool:
        if values not in tried:
            tried[values] = change(**dict(zip(choices, values, strict=True)))
        return breaks(tried[values].share)

    worst = None
    with suppress(errors.NoSuchExample):
        worst = hypothesis.find(
            strategies.tuples(*map(strategies.sampled_from, choices.values())),
            is_counter_example,
            settings=hypothesis.settings(max_examples=_EXAMPLES, database=None, deadline=None),
            random=Random(gate.settings.plan.seed),
        )
    worst = worst or max(tried, key=lambda values: tried[values].share)
    return ", ".join(f"{k} = {v}" for k, v in zip(choices, worst, strict=True)), tried[worst]
