"""What the plugins and fixtures of one pytest process share."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import pytest

from lidar_gate.cli.settings import Settings
from lidar_gate.criteria.trials import Trials
from lidar_gate.criteria.verdicts import Result
from lidar_gate.runner.run import Run

if TYPE_CHECKING:
    from lidar_gate.runner.worker import Worker


class Gate:
    """torch is imported only once there is work to do."""

    def __init__(self, settings: Settings, run: Run | None, number: int, workers: int) -> None:
        self.settings = settings
        self.run = run
        """None when tests are only being listed."""
        self._place = number, workers
        self._trials: dict[tuple[str, str], Trials] = {}
        """One pair at a time, since tests come in that order and detections take memory."""

    @cached_property
    def worker(self) -> Worker:
        from lidar_gate.runner.worker import Worker

        return Worker(self.settings.plan, *self._place)

    def prepare(self) -> Run:
        from lidar_gate.runner.preflight import prepare

        self.run = prepare(self.worker)
        return self.run

    def work(self, wanted: set[tuple[str, str]]) -> None:
        """Make, with the other workers, the trials of these (model, attack) pairs."""
        if (run := self.run) is not None:
            run.board.work_through(run.batches(wanted), lambda b: self.worker.make_trials(run, b))

    def trials(self, model: str, attack: str) -> Trials:
        assert self.run is not None
        if (model, attack) not in self._trials:
            plan = self.settings.plan
            self._trials.clear()
            self._trials[model, attack] = Trials(
                *self.run.load_trials(model, attack),
                scenes=plan.frames,
                dataset=plan.dataset_kind,
                tested_labels=self.run.models[model].tested_labels,
                settings=self.settings.criteria,
            )
        return self._trials[model, attack]


GATE = pytest.StashKey[Gate]()
RESULT = pytest.StashKey[Result]()
