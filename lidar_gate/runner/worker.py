"""The process that holds the detectors, reads frames and makes trials."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import torch

from lidar_gate.datasets.frame import Frame, Sweeps
from lidar_gate.detectors.checked import CheckedDetector, blame
from lidar_gate.detectors.loading import load
from lidar_gate.detectors.watchdog import Watchdog
from lidar_gate.errors import GateError
from lidar_gate.runner.attacking import Attacker
from lidar_gate.runner.board import Batch
from lidar_gate.runner.classes import label_map
from lidar_gate.runner.devices import claim_device
from lidar_gate.runner.digests import frame_digest
from lidar_gate.runner.invariants import Broken, Subject
from lidar_gate.runner.plan import Plan
from lidar_gate.runner.preflight import prepare
from lidar_gate.runner.run import Run
from lidar_gate.runner.searching import Searcher
from lidar_gate.runner.trial import Trial

_INVARIANT_FRAMES = 3


class Worker:
    run: Run
    """From `prepare`, here or in another process."""

    def __init__(
        self, plan: Plan, number: int = 0, workers: int = 1, reads_ahead: bool = True
    ) -> None:
        self.plan, self.dataset = plan, plan.reader
        self.device = claim_device(plan.device, number, workers)
        self._groups_ahead = reads_ahead * workers * (plan.shard.of if plan.shard else 1)
        self._loader = ThreadPoolExecutor(1)
        self._loaded: dict[tuple[str, bool], CheckedDetector] = {}
        self._attackers: dict[str, Attacker] = {}
        self._subjects: dict[str, Subject] = {}
        self._frames: dict[tuple[str, Sweeps], Future[Frame]] = {}

    def prepare(self) -> Run:
        self.run = prepare(self)
        return self.run

    def detector(self, name: str, surrogate: bool = False) -> CheckedDetector:
        if (name, surrogate) not in self._loaded:
            model = self.plan.models[name].or_surrogate(surrogate)
            with Watchdog().watch(f"loading {model.name}"):
                detector = load(model, self.device)
            labels = label_map(model, detector.classes, self.plan)
            watchdog = Watchdog(self.plan.hang_after_s)
            self._loaded[name, surrogate] = CheckedDetector(detector, labels, self.device, watchdog)
        return self._loaded[name, surrogate]

    def attacker(self, model: str) -> Attacker:
        if model not in self._attackers:
            detector, facts, surrogates = self.detector(model), self.run.models[model], {}
            if theirs := facts.surrogate:
                searcher = Searcher(
                    self.plan, self.detector(model, True), theirs.draws, theirs.span
                )
                surrogates = dict.fromkeys(facts.borrowed, searcher)
            self._attackers[model] = Attacker(
                self.plan, detector, facts.draws, facts.probed, facts.span, surrogates
            )
        return self._attackers[model]

    def invariant(self, model: str, change: str, **arguments: Any) -> Broken:
        if model not in self._subjects:
            names = self.run.models[model].probed[:_INVARIANT_FRAMES]
            frames = {name: self.frame(model, name) for name in names}
            clouds = {n: torch.as_tensor(f.cloud, device=self.device) for n, f in frames.items()}
            is_random = self.run.models[model].draws > 1
            self._subjects[model] = Subject(self.plan, self.detector(model), clouds, is_random)
        return getattr(self._subjects[model], change)(**arguments)

    def frame(self, model: str, frame_id: str) -> Frame:
        """With the sweeps that this model asks for."""
        return self.dataset.read(frame_id, self._sweeps(model))

    def clean_trials(self, batch: Batch) -> list[Trial]:
        with blame("the trial"):
            frames = self._frames_of(batch)
            made = zip(
                self.attacker(batch.model).clean_trials(frames), frames.values(), strict=True
            )
            return [replace(trial, frame_digest=frame_digest(frame)) for trial, frame in made]

    def attack_trials(self, batch: Batch, clean: Sequence[Trial]) -> list[Trial]:
        with blame("the trial"):
            attacker, frames = self.attacker(batch.model), self._frames_of(batch)
            for (frame_id, frame), trial in zip(frames.items(), clean, strict=True):
                # Another CPU may round a transformed point differently, and no harm is done.
                if frame_digest(frame) != trial.frame_digest:
                    found = attacker.clean_trials({frame_id: frame})[0].found["clean"]
                    if not found.equals(trial.found["clean"]):
                        raise GateError("the frame changed during the run, or between workers")
            judges = {self.run.models[n].fingerprint: self.attacker(n) for n in batch.judges}
            return attacker.attack_trials(batch.attack, frames, clean, judges)

    def _sweeps(self, model: str) -> Sweeps:
        detector = self.detector(model).detector
        count = getattr(detector, "sweeps", None)
        if count is not None and not (isinstance(count, int) and count >= 0):
            raise GateError(f"{model}: `sweeps` must be a whole number, not {count!r}")
        flags = (getattr(detector, name, False) for name in ("drops_close_points", "pads_sweeps"))
        return Sweeps(count, *flags)

    def _frames_of(self, batch: Batch) -> dict[str, Frame]:
        """They are kept for the next attack, while this worker's next frames load."""
        sweeps, ahead = self._sweeps(batch.model), batch.group + self._groups_ahead
        groups = self.run.groups[batch.group], *self.run.groups[ahead : ahead + 1]
        self._frames = {
            key: self._frames.get(key) or self._loader.submit(self.dataset.read, *key)
            for key in dict.fromkeys((each, sweeps) for group in groups for each in group)
        }
        return {each: self._frames[each, sweeps].result() for each in batch.frame_ids}
