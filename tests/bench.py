"""The runner's parts in this process, for tests that look inside a trial."""

from lidar_gate.cli.settings import resolve_settings
from lidar_gate.criteria import validity
from lidar_gate.criteria.trials import Trials
from lidar_gate.runner.attacking import Attacker
from lidar_gate.runner.preflight import span_for
from lidar_gate.runner.worker import Worker


class Bench:
    def __init__(self, probed=0, glimpses=True, **options):
        self.settings = resolve_settings({"device": "cpu", **options})
        self.plan = self.settings.plan
        worker = Worker(self.plan)
        name, first = next(iter(self.plan.models)), list(self.plan.frames)
        self.detector = worker.detector(name)
        self.span = span_for(worker, name, first) if glimpses else None
        self.attacker = Attacker(self.plan, self.detector, probed=first[:probed], span=self.span)
        self.frames = {frame_id: worker.dataset.read(frame_id) for frame_id in self.plan.frames}
        self.clean = self.attacker.clean_trials(self.frames)

    def scenes(self, attack):
        frames = zip(self.frames.items(), self.clean, strict=True)
        return [
            self.attacker.scene(attack, *frame, trial.found["clean"]) for frame, trial in frames
        ]

    def trials(self, attack=None, is_borrowed=False):
        each = (
            self.attacker.attack_trials(attack, self.frames, self.clean) if attack else self.clean
        )
        by_frame = dict(zip(self.frames, each, strict=True))
        kind, labels = self.plan.dataset_kind, self.detector.tested_labels
        checks = validity.applying(attack, self.plan.recipe, is_borrowed) if attack else ()
        return Trials(by_frame, {}, self.plan.frames, kind, labels, self.settings.criteria, checks)
