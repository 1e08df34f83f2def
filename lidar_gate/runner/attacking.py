"""Trials: attack, check the budget, then predict afresh. No attack grades itself."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lidar_gate.arrays import Array
from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.attacks.scene import Scene
from lidar_gate.datasets.frame import Frame
from lidar_gate.detectors.checked import CheckedDetector
from lidar_gate.errors import GateError
from lidar_gate.geometry.boxes import locate_points
from lidar_gate.geometry.matching import ScoredBoxes
from lidar_gate.runner import seeds
from lidar_gate.runner.audit import Audit
from lidar_gate.runner.curves import along_curve
from lidar_gate.runner.driver import Ledger
from lidar_gate.runner.excerpts import excerpts_of
from lidar_gate.runner.plan import NO_ATTACK, Plan
from lidar_gate.runner.searching import Searcher
from lidar_gate.runner.trial import SearchRecord, Trial, judged_views

_SIDE_VIEWS = ("control", "inner", "outer")


class Attacker(Searcher):
    """Makes the trials of one detector, a batch of frames at a time."""

    def __init__(
        self,
        plan: Plan,
        detector: CheckedDetector,
        draws: int = 1,
        probed: Collection[str] = (),
        span: float | None = None,
        surrogates: Mapping[str, Searcher] | None = None,
    ) -> None:
        """`surrogates` search in its place, for the attacks that it cannot serve."""
        super().__init__(plan, detector, draws, span)
        self._probed, self._surrogates, self._audit = probed, surrogates or {}, Audit(self)
        self._judged_clean: dict[tuple[str, str], ScoredBoxes] = {}

    def clean_trials(self, frames: Mapping[str, Frame]) -> list[Trial]:
        seeds.seed_detector(self.plan.seed, NO_ATTACK, next(iter(frames)))
        clouds = [self.tensor(frame.cloud) for frame in frames.values()]
        trials = []
        moving = self.found(clouds, moving=True)
        for frame, cloud, found in zip(frames.values(), clouds, moving, strict=True):
            points = self._count_points(cloud, frame)
            views = {"clean": replace(found, boxes=found.boxes[:, :7])}
            trial = Trial(frame.boxes, frame.labels, points, points, frame.extras, views)
            if found.boxes.shape[1] == 9 or not len(found.scores):
                trial = replace(trial, velocities_mps=found.boxes[:, -2:])
            trials.append(trial)
        return trials

    def attack_trials(
        self,
        attack: str,
        frames: Mapping[str, Frame],
        clean: Sequence[Trial],
        judges: Mapping[str, Searcher] | None = None,
    ) -> list[Trial]:
        """`judges` are other detectors that see the same clouds, by their fingerprints."""
        maker, scenes = self._scenes(attack, frames, clean)
        ledgers = maker.search(attack, scenes)
        outcomes = zip(frames, frames.values(), scenes, clean, ledgers, strict=True)
        judged = [self._judge(attack, maker, *each) for each in outcomes]
        trials, clouds = [trial for trial, _ in judged], [cloud for _, cloud in judged]
        # What follows comes last, so that it takes no random number from the above.
        if self.plan.has_curve(attack):
            trials = along_curve(attack, maker, self, scenes, ledgers, trials)
        self._judged_clean = {k: v for k, v in self._judged_clean.items() if k[1] in frames}
        for fingerprint, judge in (judges or {}).items():
            seen = zip(trials, frames, scenes, clouds, strict=True)
            trials = [self._shown_to(judge, fingerprint, *each) for each in seen]
        return trials

    def replay(self, attack: str, frame_id: str, frame: Frame) -> tuple[Array, Array, Array]:
        """The attacked cloud, and which objects are found before and after."""
        clean = self.clean_trials({frame_id: frame})
        maker, (scene,) = self._scenes(attack, {frame_id: frame}, clean)
        cloud = maker.attacked_cloud(attack, scene)
        before, after = clean[0].found["clean"], self.found([cloud])[0]
        return cloud.cpu().numpy(), self.matched(frame, before), self.matched(frame, after)

    def _scenes(
        self, attack: str, frames: Mapping[str, Frame], clean: Sequence[Trial]
    ) -> tuple[Searcher, list[Scene]]:
        """The detector that the search runs on, and the frames as that one sees them."""
        seeds.seed_detector(self.plan.seed, attack, next(iter(frames)))
        maker = self._surrogates.get(attack, self)
        return maker, [
            maker.scene(attack, frame_id, frame, trial.found["clean"] if maker is self else None)
            for (frame_id, frame), trial in zip(frames.items(), clean, strict=True)
        ]

    def _judge(
        self,
        attack: str,
        maker: Searcher,
        frame_id: str,
        frame: Frame,
        scene: Scene,
        clean: Trial,
        ledger: Ledger,
    ) -> tuple[Trial, Tensor]:
        edit, before = ledger.edit, clean.found["clean"]
        record = self._record(attack, scene, ledger, before)
        clean = replace(clean, record=record, velocities_mps=None)
        if edit is None or record.budget_fault:
            untouched = dict.fromkeys(["clean", "attacked", *_SIDE_VIEWS], before)
            return replace(clean, found=untouched), scene.cloud

        matching = self.plan.matching
        parts = (
            edit.between(scene, -1, matching.inner_scale),
            edit.between(scene, matching.inner_scale, 1),
        )
        clouds = [each.apply(scene.cloud) for each in (edit, edit.at_random(scene), *parts)]
        attacked, *sides = self._found_once_each(clouds, scene.cloud, before)
        found = {"clean": before, "attacked": attacked}
        # Only AP needs the weakest detections.
        found |= {n: v.above(matching.lost_below) for n, v in zip(_SIDE_VIEWS, sides, strict=True)}
        record = replace(record, edited=not torch.equal(clouds[0], scene.cloud))
        if frame_id in self._probed and record.targets:
            probes = self._audit.counts(attack, maker, frame_id, scene, found, clouds[0])
            record = replace(record, probes=probes)
        lost = np.flatnonzero(self.matched(frame, before) & ~self.matched(frame, attacked))
        trial = replace(
            clean,
            found=found,
            record=record,
            points_after=self._count_points(clouds[0], frame),
            excerpts=excerpts_of(frame.cloud, clouds[0].cpu().numpy(), frame.boxes, lost),
        )
        return trial, clouds[0]

    def _record(
        self, attack: str, scene: Scene, ledger: Ledger, clean: ScoredBoxes
    ) -> SearchRecord:
        targets = int(scene.targets.sum()) if len(scene.cloud) else 0
        gradient_fault = None
        if ledger.got_non_finite:
            gradient_fault = "got a gradient that is not finite"
        elif targets and ATTACKS[attack].access != "predict" and not ledger.got_gradient:
            gradient_fault = "got no gradient"
        return SearchRecord(
            targets,
            ledger.gradients,
            ledger.predictions,
            gradient_fault,
            ledger.budget_fault(scene, self.plan.attacks[attack]),
            overlooked=int((self.matched(scene, clean) & ~scene.targets.cpu().numpy()).sum()),
        )

    def _found_once_each(
        self, clouds: list[Tensor], clean: Tensor, before: ScoredBoxes
    ) -> list[ScoredBoxes]:
        """A part of an edit is often all of it, or nothing."""
        every = [clean, *clouds]
        first = [
            next(n for n, x in enumerate(every) if x is c or torch.equal(x, c)) for c in clouds
        ]
        new = sorted(set(first) - {0})
        found = {0: before} | dict(zip(new, self.found([every[n] for n in new]), strict=True))
        return [found[n] for n in first]

    def _shown_to(
        self,
        judge: Searcher,
        fingerprint: str,
        trial: Trial,
        frame_id: str,
        scene: Scene,
        attacked: Tensor,
    ) -> Trial:
        """The judge sees this clean cloud too, since its own may have other sweeps."""
        try:
            if (fingerprint, frame_id) not in self._judged_clean:
                seeds.seed_detector(self.plan.seed, NO_ATTACK, frame_id)
                (self._judged_clean[fingerprint, frame_id],) = judge.found([scene.cloud])
            seeds.seed_detector(self.plan.seed, NO_ATTACK, frame_id)
            found = self._judged_clean[fingerprint, frame_id], *judge.found([attacked])
        except GateError as error:
            # It is the judge's fault, and must not cost this detector its trial.
            faults = {**trial.record.judge_faults, fingerprint: str(error)}
            return replace(trial, record=replace(trial.record, judge_faults=faults))
        kept = (each.above(self.plan.matching.lost_below) for each in found)
        views = zip(judged_views(fingerprint).values(), kept, strict=True)
        return replace(trial, found={**trial.found, **dict(views)})

    def _count_points(self, cloud: Tensor, frame: Frame) -> Array:
        return locate_points(cloud[:, :3], self.tensor(frame.boxes)).counts.cpu().numpy()
