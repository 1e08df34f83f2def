"""Takes a batch's trials from the store, or has them made and stores them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from lidar_gate.runner.board import Batch
from lidar_gate.runner.digests import trial_key
from lidar_gate.runner.plan import NO_ATTACK
from lidar_gate.runner.run import Run
from lidar_gate.runner.trial import CURVE_DOWN, CURVE_UP, Trial, judged_views


class Maker(Protocol):
    """Holds the detectors and reads the frames: this process, or a cluster. It writes no file."""

    def prepare(self) -> Run: ...

    def clean_trials(self, batch: Batch) -> list[Trial]: ...

    def attack_trials(self, batch: Batch, clean: Sequence[Trial]) -> list[Trial]: ...

    def invariant(self, model: str, change: str, **arguments: Any) -> Any: ...


def trial_files(maker: Maker, run: Run, batch: Batch) -> list[Path]:
    return (_clean if batch.attack == NO_ATTACK else _attacked)(maker, run, batch)


def _clean(maker: Maker, run: Run, batch: Batch) -> list[Path]:
    """Never kept between runs: they are what shows that a stored trial still holds."""
    trials = maker.clean_trials(batch)
    paths = [run.board.folder / f"{batch.name}-{number}.npz" for number in range(len(trials))]
    for trial, path in zip(trials, paths, strict=True):
        trial.save(path)
    return paths


def _attacked(maker: Maker, run: Run, batch: Batch) -> list[Path]:
    needed, plan = run.batch(batch.model, NO_ATTACK, batch.group), run.plan
    run.board.settle(needed, lambda each: _clean(maker, run, each), wait=True)
    clean_trials = map(Trial.load, run.board.trial_files(needed.name))
    clean = dict(zip(batch.frame_ids, clean_trials, strict=True))

    views = [*CURVE_DOWN, *CURVE_UP] * plan.has_curve(batch.attack)
    for judge in batch.judges:
        views += judged_views(run.models[judge].fingerprint).values()
    keys, paths = {}, {}
    for frame_id, trial in clean.items():
        facts = run.models[batch.model]
        keys[frame_id] = trial_key(plan, facts, batch.attack, frame_id, trial.frame_digest)
        if path := run.store.find(keys[frame_id], trial.found["clean"], views, plan.reuse):
            paths[frame_id] = path
    if left := tuple(frame_id for frame_id in clean if frame_id not in paths):
        trials = maker.attack_trials(replace(batch, frame_ids=left), [clean[n] for n in left])
        for frame_id, trial in zip(left, trials, strict=True):
            paths[frame_id] = run.store.put(keys[frame_id], trial)
    return [paths[frame_id] for frame_id in batch.frame_ids]
