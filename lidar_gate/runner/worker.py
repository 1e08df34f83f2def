"""The process that holds a detector and makes trials."""

from pathlib import Path

from lidar_gate.datasets.frame import Frame, Sweeps
from lidar_gate.detectors.checked import CheckedDetector, blame
from lidar_gate.detectors.loading import load
from lidar_gate.errors import GateError
from lidar_gate.runner.attacking import Attacker
from lidar_gate.runner.board import Batch
from lidar_gate.runner.classes import label_map
from lidar_gate.runner.devices import claim_device
from lidar_gate.runner.fingerprints import trial_key
from lidar_gate.runner.plan import NO_ATTACK, Plan
from lidar_gate.runner.run import Run
from lidar_gate.runner.trial import Trial


class Worker:
    def __init__(self, plan: Plan, number: int = 0, workers: int = 1) -> None:
        self.plan = plan
        self.device = claim_device(plan.device, number, workers)
        self.dataset = plan.reader
        self._loaded: dict[str, CheckedDetector] = {}

    def detector(self, name: str) -> CheckedDetector:
        if name not in self._loaded:
            self._loaded.clear()
            model = self.plan.models[name]
            detector = load(model, self.device)
            labels = label_map(model, detector.classes, self.plan)
            self._loaded[name] = CheckedDetector(detector, labels, self.device)
        return self._loaded[name]

    def frame(self, model: str, frame_id: str) -> Frame:
        """With the sweeps that this model asks for."""
        detector = self.detector(model).detector
        count = getattr(detector, "sweeps", None)
        if count is not None and not (isinstance(count, int) and count >= 0):
            raise GateError(f"{model}: `sweeps` must be a whole number, not {count!r}")
        flags = (getattr(detector, name, False) for name in ("drops_close_points", "pads_sweeps"))
        return self.dataset.read(frame_id, Sweeps(count, *flags))

    def make_trials(self, run: Run, batch: Batch) -> list[Path]:
        with blame("the trial"):
            if batch.attack == NO_ATTACK:
                return self._clean(run, batch)
            return self._attacked(run, batch)

    def _clean(self, run: Run, batch: Batch) -> list[Path]:
        """Never kept between runs: they are what shows that a stored trial still holds."""
        frames = {frame_id: self.frame(batch.model, frame_id) for frame_id in batch.frame_ids}
        trials = Attacker(self.plan, self.detector(batch.model)).clean_trials(frames)
        paths = [run.board.folder / f"{batch.name}-{number}.npz" for number in range(len(trials))]
        for trial, path in zip(trials, paths, strict=True):
            trial.save(path)
        return paths

    def _attacked(self, run: Run, batch: Batch) -> list[Path]:
        needed = run.batch(batch.model, NO_ATTACK, batch.frame_ids)
        run.board.settle(needed, lambda each: self.make_trials(run, each), wait=True)
        clean_trials = map(Trial.load, run.board.trial_files(needed.name))
        clean = dict(zip(batch.frame_ids, clean_trials, strict=True))

        fingerprint = run.models[batch.model].fingerprint
        keys, paths, left = {}, {}, {}
        for frame_id in batch.frame_ids:
            frame = self.frame(batch.model, frame_id)
            key = keys[frame_id] = trial_key(self.plan, fingerprint, batch.attack, frame_id, frame)
            if path := run.store.find(key, clean[frame_id].found["clean"], self.plan.reuse):
                paths[frame_id] = path
            else:
                left[frame_id] = frame
        if left:
            attacker = Attacker(self.plan, self.detector(batch.model))
            trials = attacker.attack_trials(batch.attack, left, [clean[each] for each in left])
            for frame_id, trial in zip(left, trials, strict=True):
                paths[frame_id] = run.store.put(keys[frame_id], trial)
        return [paths[frame_id] for frame_id in batch.frame_ids]
