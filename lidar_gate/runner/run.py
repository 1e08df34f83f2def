"""One run: its plan, what was learnt before the work began, and its batches."""

import shutil
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cached_property
from itertools import chain
from typing import Any
from uuid import uuid4

from lidar_gate.errors import GateError
from lidar_gate.runner.board import Batch, Board
from lidar_gate.runner.plan import NO_ATTACK, Plan
from lidar_gate.runner.store import TrialStore
from lidar_gate.runner.trial import Trial


@dataclass(frozen=True)
class ModelFacts:
    fingerprint: str
    tested_labels: tuple[int, ...]
    notes: tuple[str, ...]
    """What the user should know of it."""
    draws: int
    """Above 1 for a randomised detector."""
    probed: tuple[str, ...]
    """The frames of the costly checks."""
    span: float | None
    """How much of the scene a search looks at around each object. None for all of it."""
    borrowed: tuple[str, ...] = ()
    """The attacks that it cannot serve, which are made on its surrogate."""
    surrogate: "ModelFacts | None" = None

    @property
    def fingerprints(self) -> list[str]:
        return [each.fingerprint for each in (self, self.surrogate) if each]


Wanted = Mapping[tuple[str, str], Collection[str]]
"""The (model, attack) pairs to work on, each with the other models that judge its clouds."""


@dataclass(frozen=True)
class Run:
    plan: Plan
    models: Mapping[str, ModelFacts]
    device_type: str
    batch_size: int
    dropped_points: int
    frame_sums: Mapping[str, tuple[float, float, float]]
    inner_to_outer: Mapping[str, list[float | None]]
    example: dict[str, Any] | None
    started: str = field(default_factory=lambda: f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC")
    id: str = field(default_factory=lambda: f"{time.time_ns()}-{uuid4().hex[:8]}")
    """Later runs sort later."""

    @property
    def store(self) -> TrialStore:
        return TrialStore(self.plan.report_dir)

    @property
    def board(self) -> Board:
        return Board(self.store.boards / self.id)

    def batch(self, model: str, attack: str, group: int, judges: Collection[str] = ()) -> Batch:
        name = f"{list(self.models).index(model)}-{attack}-{group}"
        return Batch(name, model, attack, group, self.groups[group], tuple(sorted(judges)))

    @cached_property
    def groups(self) -> list[tuple[str, ...]]:
        ids, size = tuple(self.plan.frames), self.batch_size
        return [ids[start : start + size] for start in range(0, len(ids), size)]

    def batches(self, wanted: Wanted, worker: int, workers: int) -> list[Batch]:
        """All the work, or this shard's, in the order for one worker.

        A worker takes its own frames through every attack, so that each is read once, and then
        helps the others from the far end.
        """
        number, shards = self.plan.shard or (1, 1)
        every = range(number - 1, len(self.groups), shards)
        own = every[worker::workers]
        order = [*own, *(group for group in reversed(every) if group not in own)]
        batches = []
        for model in self.models:
            if any(name == model for name, _ in wanted):
                attacks = [NO_ATTACK, *(a for a in self.plan.attacks if (model, a) in wanted)]
                batches += [
                    self.batch(model, attack, group, wanted.get((model, attack), ()))
                    for group in order
                    for attack in attacks
                ]
        return batches

    def load_trials(self, model: str, attack: str) -> tuple[dict[str, Trial], dict[str, str]]:
        """By frame: the trials that there are, and why each of the others is missing."""
        trials: dict[str, Trial] = {}
        missing: dict[str, str] = {}
        for number, group in enumerate(self.groups):
            try:
                files = self.board.trial_files(self.batch(model, attack, number).name)
                trials.update(zip(group, list(map(Trial.load, files)), strict=True))
            except GateError as error:
                missing.update(dict.fromkeys(group, str(error)))
        return trials, missing

    def close(self, reached_verdicts: bool) -> None:
        """Unless all went well the trials stay unfinished, for the same command to go on from."""
        if reached_verdicts:
            with suppress(GateError):
                self.store.finish(chain(*self.board.all_trial_files().values()))
        shutil.rmtree(self.store.boards, ignore_errors=True)
