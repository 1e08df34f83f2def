"""The process that holds a detector and makes trials."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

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
from lidar_gate.runner.fingerprints import trial_key
from lidar_gate.runner.invariants import Subject
from lidar_gate.runner.plan import NO_ATTACK, Plan
from lidar_gate.runner.run import Run
from lidar_gate.runner.trial import Trial

_INVARIANT_FRAMES = 3


class Worker:
    def __init__(self, plan: Plan, number: int = 0, workers: int = 1) -> None:
        self.plan, self._workers = plan, workers
        self.device = claim_device(plan.device, number, workers)
        self.dataset = plan.reader
        self._loader = ThreadPoolExecutor(1)
        # These are all of one model, the only one in memory.
        self._loaded: dict[str, CheckedDetector] = {}
        self._attacker: Attacker | None = None
        self._subject: Subject | None = None
        self._frames: dict[str, Future[Frame]] = {}

    def detector(self, name: str) -> CheckedDetector:
        if name not in self._loaded:
            self._loaded, self._attacker, self._subject, self._frames = {}, None, None, {}
            model = self.plan.models[name]
            with Watchdog().watch(f"loading {name}"):
                detector = load(model, self.device)
            labels = label_map(model, detector.classes, self.plan)
            watchdog = Watchdog(self.plan.hang_after_s)
            self._loaded[name] = CheckedDetector(detector, labels, self.device, watchdog)
        return self._loaded[name]

    def attacker(self, run: Run, model: str) -> Attacker:
        detector, facts = self.detector(model), run.models[model]
        self._attacker = self._attacker or Attacker(
            self.plan, detector, facts.draws, facts.probed, facts.span
        )
        return self._attacker

    def subject(self, run: Run, model: str) -> Subject:
        detector = self.detector(model)
        if self._subject is None:
            frames = {n: self.frame(model, n) for n in run.models[model].probed[:_INVARIANT_FRAMES]}
            clouds = {n: torch.as_tensor(f.cloud, device=self.device) for n, f in frames.items()}
            self._subject = Subject(self.plan, detector, clouds)
        return self._subject

    def frame(self, model: str, frame_id: str) -> Frame:
        """With the sweeps that this model asks for."""
        return self.dataset.read(frame_id, self._sweeps(model))

    def _sweeps(self, model: str) -> Sweeps:
        detector = self.detector(model).detector
        count = getattr(detector, "sweeps", None)
        if count is not None and not (isinstance(count, int) and count >= 0):
            raise GateError(f"{model}: `sweeps` must be a whole number, not {count!r}")
        flags = (getattr(detector, name, False) for name in ("drops_close_points", "pads_sweeps"))
        return Sweeps(count, *flags)

    def _frames_of(self, run: Run, batch: Batch) -> dict[str, Frame]:
        """They are kept for the next attack, while this worker's next frames load."""
        sweeps, ahead = self._sweeps(batch.model), run.groups[batch.group + self._workers :][:1]
        self._frames = {
            each: self._frames.get(each) or self._loader.submit(self.dataset.read, each, sweeps)
            for group in (batch.frame_ids, *ahead)
            for each in group
        }
        return {each: self._frames[each].result() for each in batch.frame_ids}

    def make_trials(self, run: Run, batch: Batch) -> list[Path]:
        with blame("the trial"):
            if batch.attack == NO_ATTACK:
                return self._clean(run, batch)
            return self._attacked(run, batch)

    def _clean(self, run: Run, batch: Batch) -> list[Path]:
        """Never kept between runs: they are what shows that a stored trial still holds."""
        trials = self.attacker(run, batch.model).clean_trials(self._frames_of(run, batch))
        paths = [run.board.folder / f"{batch.name}-{number}.npz" for number in range(len(trials))]
        for trial, path in zip(trials, paths, strict=True):
            trial.save(path)
        return paths

    def _attacked(self, run: Run, batch: Batch) -> list[Path]:
        needed = run.batch(batch.model, NO_ATTACK, batch.group)
        run.board.settle(needed, lambda each: self.make_trials(run, each), wait=True)
        clean_trials = map(Trial.load, run.board.trial_files(needed.name))
        clean = dict(zip(batch.frame_ids, clean_trials, strict=True))

        facts, keys, paths, left = run.models[batch.model], {}, {}, {}
        for frame_id, frame in self._frames_of(run, batch).items():
            key = keys[frame_id] = trial_key(self.plan, facts, batch.attack, frame_id, frame)
            if path := run.store.find(key, clean[frame_id].found["clean"], self.plan.reuse):
                paths[frame_id] = path
            else:
                left[frame_id] = frame
        if left:
            attacker = self.attacker(run, batch.model)
            trials = attacker.attack_trials(batch.attack, left, [clean[each] for each in left])
            for frame_id, trial in zip(left, trials, strict=True):
                paths[frame_id] = run.store.put(keys[frame_id], trial)
        return [paths[frame_id] for frame_id in batch.frame_ids]
