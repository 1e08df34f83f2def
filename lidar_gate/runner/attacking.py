"""Trials: attack, check the budget, then predict afresh. No attack grades itself."""

import importlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lidar_gate.arrays import Array
from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.attacks.scene import Scene
from lidar_gate.datasets.frame import Frame
from lidar_gate.detectors.checked import CheckedDetector
from lidar_gate.detectors.protocol import Detections
from lidar_gate.geometry.boxes import locate_points
from lidar_gate.geometry.matching import ScoredBoxes, match_by_centre
from lidar_gate.runner import probes, seeds
from lidar_gate.runner.devices import BATCH_SIZES
from lidar_gate.runner.driver import Driver, Ledger
from lidar_gate.runner.excerpts import excerpts_of
from lidar_gate.runner.plan import NO_ATTACK, Plan
from lidar_gate.runner.trial import SearchRecord, Trial

_LOWEST_KEPT_SCORE = 0.01
_SIDE_VIEWS = ("control", "inner", "outer")
# An attack that loses this share of a frame's objects need not show that it can.
_PLAINLY_ABLE = 0.4


class Attacker:
    """Makes the trials of one detector, a batch of frames at a time."""

    def __init__(
        self,
        plan: Plan,
        detector: CheckedDetector,
        draws: int = 1,
        probed: Collection[str] = (),
        span: float | None = None,
    ) -> None:
        self._plan, self._detector, self._probed = plan, detector, probed
        self.driver = Driver(detector, BATCH_SIZES[detector.device.type], draws, span)
        self._detector_probes: dict[tuple[object, str], probes.Counts] = {}

    def clean_trials(self, frames: Mapping[str, Frame]) -> list[Trial]:
        seeds.seed_detector(self._plan.seed, NO_ATTACK, next(iter(frames)))
        clouds = [self._tensor(frame.cloud) for frame in frames.values()]
        trials = []
        moving = self._kept(self.driver.predict(clouds, moving=True))
        for frame, cloud, found in zip(frames.values(), clouds, moving, strict=True):
            points = self._count_points(cloud, frame)
            views = {"clean": replace(found, boxes=found.boxes[:, :7])}
            trial = Trial(frame.boxes, frame.labels, points, points, frame.extras, views)
            if found.boxes.shape[1] == 9 or not len(found.scores):
                trial = replace(trial, velocities_mps=found.boxes[:, -2:])
            trials.append(trial)
        return trials

    def attack_trials(
        self, attack: str, frames: Mapping[str, Frame], clean: Sequence[Trial]
    ) -> list[Trial]:
        seeds.seed_detector(self._plan.seed, attack, next(iter(frames)))
        scenes = [
            self.scene(attack, frame_id, frame, trial.found["clean"])
            for (frame_id, frame), trial in zip(frames.items(), clean, strict=True)
        ]
        outcomes = zip(
            frames, frames.values(), scenes, clean, self.search(attack, scenes), strict=True
        )
        return [self._judge(attack, *outcome) for outcome in outcomes]

    def replay(self, attack: str, frame_id: str, frame: Frame) -> tuple[Array, Array, Array]:
        """The attacked cloud, and which objects are found before and after."""
        clean = self.clean_trials({frame_id: frame})[0].found["clean"]
        seeds.seed_detector(self._plan.seed, attack, frame_id)
        scene = self.scene(attack, frame_id, frame, clean)
        cloud, found = self._attacked(attack, scene)
        return cloud.cpu().numpy(), self.matched(scene, clean), self.matched(scene, found.on_host())

    def _attacked(
        self, attack: str, scene: Scene, budget: Budget | None = None
    ) -> tuple[Tensor, Detections]:
        (ledger,) = self.search(attack, [scene], budget)
        cloud = ledger.edit.apply(scene.cloud) if ledger.edit else scene.cloud
        return cloud, self.driver.predict([cloud])[0]

    def scene(self, attack: str, frame_id: str, frame: Frame, clean: ScoredBoxes) -> Scene:
        matching = self._plan.matching
        tested = np.isin(frame.labels, self._detector.tested_labels)
        boxes, labels = frame.boxes[tested], frame.labels[tested]
        clean = clean.above(matching.lost_below)
        point_range_m = getattr(self._detector.detector, "point_range_m", None)
        return Scene(
            cloud=self._tensor(frame.cloud),
            boxes=self._tensor(boxes),
            labels=self._tensor(labels),
            targets=self._tensor(match_by_centre(clean, boxes, labels, matching.radius_m) >= 0),
            clean=Detections(*map(self._tensor, (clean.boxes, clean.scores, clean.labels))),
            match_radius_m=matching.radius_m,
            lost_below=matching.lost_below,
            point_range_m=None if point_range_m is None else self._tensor(point_range_m).view(2, 3),
            rng=seeds.generator(self._plan.seed, attack, frame_id),
        )

    def search(
        self, attack: str, scenes: Sequence[Scene], budget: Budget | None = None
    ) -> list[Ledger]:
        """As the plan says; or, given a budget, by the standard search."""
        recipe = "standard" if budget else self._plan.recipe
        budget = budget or self._plan.attacks[attack]
        start = ATTACKS[attack].search or getattr(
            importlib.import_module(f"lidar_gate.attacks.{attack}"), recipe
        )
        # The study's losses aim at every label, found or not.
        has_aim = [
            len(scene.cloud) and (len(scene.boxes) if recipe == "paper" else scene.targets.any())
            for scene in scenes
        ]
        searches = [start(scene, budget) for scene, aim in zip(scenes, has_aim, strict=True) if aim]
        ledgers = iter(self.driver.run(searches, budget))
        return [next(ledgers) if aim else Ledger() for aim in has_aim]

    def _judge(
        self, attack: str, frame_id: str, frame: Frame, scene: Scene, clean: Trial, ledger: Ledger
    ) -> Trial:
        budget, edit = self._plan.attacks[attack], ledger.edit
        targets = int(scene.targets.sum()) if len(scene.cloud) else 0
        gradient_fault = None
        if ledger.got_non_finite:
            gradient_fault = "got a gradient that is not finite"
        elif targets and ATTACKS[attack].access != "predict" and not ledger.got_gradient:
            gradient_fault = "got no gradient"
        budget_fault = ledger.overspending(budget) or (edit and edit.overspending(scene, budget))
        record = SearchRecord(
            targets, ledger.gradients, ledger.predictions, gradient_fault, budget_fault or None
        )
        if edit is None or budget_fault:
            untouched = dict.fromkeys(["clean", "attacked", *_SIDE_VIEWS], clean.found["clean"])
            return replace(clean, found=untouched, record=record, velocities_mps=None)

        matching = self._plan.matching
        parts = (
            edit.between(scene, -1, matching.inner_scale),
            edit.between(scene, matching.inner_scale, 1),
        )
        clouds = [each.apply(scene.cloud) for each in (edit, edit.at_random(scene), *parts)]
        attacked, *sides = self._kept(self.driver.predict(clouds))
        found = {**clean.found, "attacked": attacked}
        # Only AP needs the weakest detections.
        found |= {n: v.above(matching.lost_below) for n, v in zip(_SIDE_VIEWS, sides, strict=True)}
        trial = replace(clean, found=found, points_after=self._count_points(clouds[0], frame))
        was, still = (
            match_by_centre(
                found[v].above(matching.score_threshold),
                frame.boxes,
                frame.labels,
                matching.radius_m,
            )
            >= 0
            for v in ("clean", "attacked")
        )
        lost = np.flatnonzero(was & ~still)
        trial = replace(
            trial, excerpts=excerpts_of(frame.cloud, clouds[0].cpu().numpy(), frame.boxes, lost)
        )
        if frame_id in self._probed and targets:
            record = replace(record, probes=self._probe(attack, frame_id, scene, trial, clouds[0]))
        return replace(trial, record=record, velocities_mps=None)

    def _probe(
        self, attack: str, frame_id: str, scene: Scene, trial: Trial, attacked: Tensor
    ) -> probes.Counts:
        kind, budget, counts = ATTACKS[attack], self._plan.attacks[attack], probes.Counts()
        reseed = partial(seeds.seed_detector, self._plan.seed, NO_ATTACK, frame_id)
        is_white_box = kind.access != "predict"
        for probe in [probes.repeatable] + [probes.direction] * is_white_box:
            if (probe, frame_id) not in self._detector_probes:
                self._detector_probes[probe, frame_id] = probe(self.driver, scene, reseed)
            counts |= self._detector_probes[probe, frame_id]
        reseed()
        if is_white_box:
            threshold = self._plan.matching.score_threshold
            counts |= probes.agreement(self.driver, scene, attacked, threshold)

        eligible = self.matched(scene, trial.found["clean"])

        most = lost = eligible & ~self.matched(scene, trial.found["attacked"])
        if lost.sum() < _PLAINLY_ABLE * eligible.sum():
            _, found = self._attacked(attack, scene, kind.far_larger(budget))
            most = eligible & ~self.matched(scene, found.on_host())
            if most.sum() < _PLAINLY_ABLE * eligible.sum():
                # Some sound detectors see a car in any heap of points. They must at least waver.
                (emptied,) = self.driver.predict([probes.objects_far_away(scene)])
                can_go = eligible & ~self.matched(scene, emptied.on_host())
                most |= can_go & probes.odds_halved(scene, found)
        counts["large_budget"] = [int(most.sum()), int(eligible.sum())]
        if kind.rival and self._plan.recipe == "standard":
            _, found = self._attacked(kind.rival, scene, kind.rival_budget(budget))
            theirs = eligible & ~self.matched(scene, found.on_host())
            counts["black_box"] = [int(x.sum()) for x in (theirs & ~lost, lost & ~theirs, eligible)]
        return counts

    def matched(self, scene: Scene, found: ScoredBoxes) -> Array:
        """Which of the scene's objects count as found."""
        matching, boxes, labels = self._plan.matching, scene.boxes.cpu(), scene.labels.cpu()
        found = found.above(matching.score_threshold)
        return match_by_centre(found, boxes.numpy(), labels.numpy(), matching.radius_m) >= 0

    def _kept(self, found: Sequence[Detections]) -> list[ScoredBoxes]:
        lowest = min(_LOWEST_KEPT_SCORE, self._plan.matching.score_threshold)
        return [each.on_host().above(lowest) for each in found]

    def _count_points(self, cloud: Tensor, frame: Frame) -> Array:
        return locate_points(cloud[:, :3], self._tensor(frame.boxes)).counts.cpu().numpy()

    def _tensor(self, values: object) -> Tensor:
        return torch.as_tensor(values, device=self._detector.device)
