"""What the plugins and fixtures of one pytest process share."""

from __future__ import annotations

import gc
from functools import cached_property
from typing import TYPE_CHECKING

import pytest

from lidar_gate.attacks.catalog import ATTACKS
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
        self.settings.refuse_other_data(self.run)
        return self.run

    def release_worker(self) -> None:
        """Other processes will load their own detectors, and need the memory."""
        import torch

        del self.worker
        torch.cuda.empty_cache()

    def release_trials(self) -> None:
        if self._trials:
            self._trials.clear()
            gc.collect()  # A failed test's traceback holds them in a cycle.

    def work(self, wanted: set[tuple[str, str]]) -> None:
        """Make, with the other workers, the trials of these (model, attack) pairs."""
        if (run := self.run) is not None:
            batches = run.batches(wanted, *self._place)
            run.board.work_through(batches, lambda batch: self.worker.make_trials(run, batch))

    def trials(self, model: str, attack: str) -> Trials:
        if (model, attack) not in self._trials:
            self.release_trials()
            budgets, rival_survivors = self.settings.plan.attacks, None
            rival = ATTACKS[attack].rival if attack in budgets else None
            if rival and rival in budgets and budgets[rival].bounds == budgets[attack].bounds:
                theirs = self._load(model, rival)
                rival_survivors = None if theirs.missing else theirs.matches("attacked").found
                del theirs
            trials = self._trials[model, attack] = self._load(model, attack)
            trials.rival_survivors = None if trials.missing else rival_survivors
        return self._trials[model, attack]

    def _load(self, model: str, attack: str) -> Trials:
        assert self.run is not None
        return Trials(
            *self.run.load_trials(model, attack),
            scenes=self.settings.plan.frames,
            dataset=self.settings.plan.dataset_kind,
            tested_labels=self.run.models[model].tested_labels,
            settings=self.settings.criteria,
        )


GATE = pytest.StashKey[Gate]()
RESULT = pytest.StashKey[Result]()
