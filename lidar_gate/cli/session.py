"""What the plugins and fixtures of one pytest process share."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING

import pytest

from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.cli.settings import Settings
from lidar_gate.criteria import validity
from lidar_gate.criteria.overall import Overall
from lidar_gate.criteria.transfer import worst_transfer
from lidar_gate.criteria.trials import Trials
from lidar_gate.criteria.verdicts import Combined, Result
from lidar_gate.errors import GateError
from lidar_gate.runner.keeping import Maker, trial_files
from lidar_gate.runner.plan import NO_ATTACK
from lidar_gate.runner.run import Run

if TYPE_CHECKING:
    from lidar_gate.cluster.client import Cluster
    from lidar_gate.runner.worker import Worker


class Gate:
    """torch is imported only once there is work to do."""

    def __init__(self, settings: Settings, run: Run | None, number: int, workers: int) -> None:
        self.settings = settings
        self.run = run
        """None when tests are only being listed."""
        self._place = number, workers
        self._cluster: Cluster | None = None
        self._wanted: dict[tuple[str, str], set[str]] = {}
        self._trials: dict[tuple[str, str], Trials] = {}
        """One pair at a time, since tests come in that order and detections take memory."""
        self._overall: dict[tuple[str, str], Overall] = {}

    @cached_property
    def worker(self) -> Worker:
        from lidar_gate.runner.worker import Worker

        # What torch's import made lives to the end, and would be searched at every collection.
        gc.freeze()
        worker = Worker(self.settings.plan, *self._place)
        if self.run is not None:
            worker.run = self.run
        return worker

    @property
    def maker(self) -> Maker:
        return self._cluster or self.worker

    def prepare(self) -> None:
        settings = self.settings
        if settings.scheduler:
            try:
                from lidar_gate.cluster.client import Cluster
            except ModuleNotFoundError:
                raise GateError("--scheduler needs: pip install 'lidar-gate[cluster]'") from None
            self._cluster = Cluster(settings.plan, settings.scheduler)
        self.run = settings.shards.run(settings.plan) if settings.shards else self.maker.prepare()
        settings.refuse_other_data(self.run)

    def close(self) -> None:
        if self._cluster:
            self._cluster.close()

    def release_worker(self) -> None:
        """Other processes will load their own detectors, and need the memory."""
        if vars(self).pop("worker", None):
            import torch

            torch.cuda.empty_cache()

    def release_trials(self) -> None:
        if self._trials:
            self._trials.clear()
            gc.collect()  # A failed test's traceback holds them in a cycle.

    def select(self, tests: Iterable[tuple[str, str, bool]]) -> None:
        """Each test's model and attack, and whether it reads the other models' clouds."""
        plan, groups = self.settings.plan, set()
        for model, attack, transfers in tests:
            if plan.members(attack):
                groups.add((model, attack))
                continue
            self._wanted.setdefault((model, attack), set())
            for other in plan.models.keys() - {model} if transfers else ():
                self._wanted.setdefault((other, attack), set()).add(model)
        # A test over a group takes the members that are selected anyway, or else all of them.
        for model, group in groups:
            if not self._selected(model, group):
                self._wanted |= {(model, attack): set() for attack in plan.members(group)}

    def _selected(self, model: str, group: str) -> list[str]:
        return [each for each in self.settings.plan.members(group) if (model, each) in self._wanted]

    def work(self) -> None:
        """Make, with the other workers, the selected tests' trials."""
        if (run := self.run) is None or self.settings.shards:
            return
        batches, work = (
            run.batches(self._wanted, *self._place),
            partial(trial_files, self.maker, run),
        )
        if self._cluster:
            run.board.post(batches)
            self._cluster.work_through(batches, partial(run.board.settle, work=work, wait=True))
        else:
            run.board.work_through(batches, work)

    def trials(self, model: str, attack: str) -> Trials:
        """For a group of attacks, the clean ones."""
        attack = NO_ATTACK if self.settings.plan.members(attack) else attack
        if (model, attack) not in self._trials:
            self.release_trials()
            self._trials[model, attack] = self._with_rival(model, attack)
        return self._trials[model, attack]

    def overall(self, model: str, group: str) -> Overall:
        if (model, group) not in self._overall:
            each = ((n, self._with_rival(model, n)) for n in self._selected(model, group))
            self._overall = {(model, group): Overall(self.trials(model, NO_ATTACK), each)}
        return self._overall[model, group]

    def worst_transfer(self, model: str, attack: str) -> Combined:
        assert self.run is not None
        others = ((n, self._with_rival(n, attack)) for n in self.run.models if n != model)
        return worst_transfer(others, self.run.models[model])

    def checks(self, model: str, attack: str) -> list[str]:
        """The validity checks that apply."""
        plan = self.settings.plan
        if attack not in plan.attacks:
            return []
        return validity.applying(attack, plan.recipe, self._is_borrowed(model, attack))

    def _is_borrowed(self, model: str, attack: str) -> bool:
        if self.run:
            return attack in self.run.models[model].borrowed
        surrogate = self.settings.plan.models[model].surrogate
        return bool(surrogate) and ATTACKS[attack].access != "predict"

    def _with_rival(self, model: str, attack: str) -> Trials:
        budgets, rival_survivors = self.settings.plan.attacks, None
        rival = ATTACKS[attack].rival if attack in budgets else None
        # A search on a surrogate is held against a black box on the surrogate.
        is_own = not self._is_borrowed(model, attack)
        if (
            rival
            and is_own
            and rival in budgets
            and budgets[rival].bounds == budgets[attack].bounds
        ):
            theirs = self._load(model, rival)
            rival_survivors = None if theirs.missing else theirs.matches("attacked").found
            del theirs
        trials = self._load(model, attack)
        trials.rival_survivors = None if trials.missing else rival_survivors
        return trials

    def _load(self, model: str, attack: str) -> Trials:
        assert self.run is not None
        return Trials(
            *self.run.load_trials(model, attack),
            scenes=self.settings.plan.frames,
            dataset=self.settings.plan.dataset_kind,
            tested_labels=self.run.models[model].tested_labels,
            settings=self.settings.criteria,
            checks=self.checks(model, attack),
        )


GATE = pytest.StashKey[Gate]()
RESULT = pytest.StashKey[Result]()
