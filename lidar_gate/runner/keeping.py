"""Takes a batch's trials from the store, or has them made and stores them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from lidar_gate.errors import EndsTheRun, GateError
from lidar_gate.geometry.matching import ScoredBoxes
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


def _clean_trials(maker: Maker, run: Run, model: str, group: int) -> dict[str, Trial]:
    needed = run.batch(model, NO_ATTACK, group)
    run.board.settle(needed, lambda each: _clean(maker, run, each), wait=True)
    trials = map(Trial.load, run.board.trial_files(needed.name))
    return dict(zip(needed.frame_ids, trials, strict=True))


def _of_judges(maker: Maker, run: Run, batch: Batch) -> dict[str, dict[str, ScoredBoxes]]:
    """By frame, as views of a trial: what each judge finds in its own clean frame."""
    found: dict[str, dict[str, ScoredBoxes]] = {frame_id: {} for frame_id in batch.frame_ids}
    for judge in batch.judges:
        try:
            trials = _clean_trials(maker, run, judge, batch.group)
        except EndsTheRun:
            raise
        except GateError:
            # That spoils the judge's own tests, and must not cost this detector its trial.
            continue
        for frame_id, trial in trials.items():
            own = trial.found["clean"].above(run.plan.matching.lost_below)
            found[frame_id][f"own {run.models[judge].fingerprint}"] = own
    return found


def _attacked(maker: Maker, run: Run, batch: Batch) -> list[Path]:
    clean, plan = _clean_trials(maker, run, batch.model, batch.group), run.plan
    of_judges, facts = _of_judges(maker, run, batch), run.models[batch.model]
    views = [*CURVE_DOWN, *CURVE_UP] * plan.has_curve(batch.attack)
    for judge in batch.judges:
        views += judged_views(run.models[judge].fingerprint).values()
    keys, paths = {}, {}
    for frame_id, trial in clean.items():
        keys[frame_id] = trial_key(plan, facts, batch.attack, frame_id, trial.frame_digest)
        found = {"clean": trial.found["clean"], **of_judges[frame_id]}
        if path := run.store.find(keys[frame_id], found, views, plan.reuse):
            paths[frame_id] = path
    if left := tuple(frame_id for frame_id in clean if frame_id not in paths):
        trials = maker.attack_trials(replace(batch, frame_ids=left), [clean[n] for n in left])
        for frame_id, trial in zip(left, trials, strict=True):
            found = {**trial.found, **of_judges[frame_id]}
            paths[frame_id] = run.store.put(keys[frame_id], replace(trial, found=found))
    return [paths[frame_id] for frame_id in batch.frame_ids]
