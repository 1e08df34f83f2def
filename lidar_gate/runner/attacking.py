"""Trials: attack, check the budget, then predict afresh. No attack grades itself."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from lidar_gate.arrays import Array
from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.attacks.scene import Scene
from lidar_gate.datasets.frame import Frame
from lidar_gate.detectors.checked import CheckedDetector
from lidar_gate.detectors.protocol import Detections
from lidar_gate.geometry.boxes import locate_points
from lidar_gate.geometry.matching import ScoredBoxes, match_by_centre
from lidar_gate.runner.devices import BATCH_SIZES
from lidar_gate.runner.driver import Driver, Ledger
from lidar_gate.runner.plan import NO_ATTACK, Plan
from lidar_gate.runner.trial import SearchRecord, Trial

_LOWEST_KEPT_SCORE = 0.01
_ATTACKED_VIEWS = ("attacked", "control", "inner", "outer")


class Attacker:
    """Makes the trials of one detector, a batch of frames at a time."""

    def __init__(self, plan: Plan, detector: CheckedDetector) -> None:
        self._plan, self._detector = plan, detector
        self._driver = Driver(detector, BATCH_SIZES[detector.device.type])

    def clean_trials(self, frames: Mapping[str, Frame]) -> list[Trial]:
        self._seed_detector(NO_ATTACK, frames)
        clouds = [self._tensor(frame.cloud) for frame in frames.values()]
        trials = []
        moving = self._kept(self._driver.predict(clouds, moving=True))
        for frame, cloud, found in zip(frames.values(), clouds, moving, strict=True):
            points = self._count_points(cloud, frame)
            views = {"clean": replace(found, boxes=found.boxes[:, :7])}
            trial = Trial(frame.boxes, frame.labels, points, points, frame.extras, views)
            gives_none = len(found.scores) and found.boxes.shape[1] == 7
            velocities_mps = (
                None if gives_none else found.boxes[:, 7:].reshape(len(found.scores), 2)
            )
            trials.append(replace(trial, velocities_mps=velocities_mps))
        return trials

    def attack_trials(
        self, attack: str, frames: Mapping[str, Frame], clean: Sequence[Trial]
    ) -> list[Trial]:
        self._seed_detector(attack, frames)
        scenes = [
            self.scene(attack, frame_id, frame, trial.found["clean"])
            for (frame_id, frame), trial in zip(frames.items(), clean, strict=True)
        ]
        outcomes = zip(frames.values(), scenes, clean, self.search(attack, scenes), strict=True)
        return [self._judge(attack, *outcome) for outcome in outcomes]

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
            rng=self._rng(attack, frame_id),
        )

    def search(self, attack: str, scenes: Sequence[Scene]) -> list[Ledger]:
        recipe, budget = self._plan.recipe, self._plan.attacks[attack]
        start = getattr(importlib.import_module(f"lidar_gate.attacks.{attack}"), recipe)
        # The study's losses aim at every label, found or not.
        has_aim = [
            len(scene.cloud) and (len(scene.boxes) if recipe == "paper" else scene.targets.any())
            for scene in scenes
        ]
        searches = [start(scene, budget) for scene, aim in zip(scenes, has_aim, strict=True) if aim]
        ledgers = iter(self._driver.run(searches, budget))
        return [next(ledgers) if aim else Ledger() for aim in has_aim]

    def _judge(
        self, attack: str, frame: Frame, scene: Scene, clean: Trial, ledger: Ledger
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
            untouched = dict.fromkeys(["clean", *_ATTACKED_VIEWS], clean.found["clean"])
            return replace(clean, found=untouched, record=record)

        inner = self._plan.matching.inner_scale
        parts = edit.between(scene, -1, inner), edit.between(scene, inner, 1)
        clouds = [each.apply(scene.cloud) for each in (edit, edit.at_random(scene), *parts)]
        found = {**clean.found, **dict(zip(_ATTACKED_VIEWS, self._predict(clouds), strict=True))}
        points_after = self._count_points(clouds[0], frame)
        return replace(clean, found=found, points_after=points_after, record=record)

    def _predict(self, clouds: Sequence[Tensor]) -> list[ScoredBoxes]:
        return self._kept(self._driver.predict(clouds))

    def _kept(self, found: Sequence[Detections]) -> list[ScoredBoxes]:
        lowest = min(_LOWEST_KEPT_SCORE, self._plan.matching.score_threshold)
        return [each.on_host().above(lowest) for each in found]

    def _count_points(self, cloud: Tensor, frame: Frame) -> Array:
        return locate_points(cloud[:, :3], self._tensor(frame.boxes)).counts.cpu().numpy()

    def _tensor(self, values: object) -> Tensor:
        return torch.as_tensor(values, device=self._detector.device)

    def _rng(self, attack: str, frame_id: str) -> np.random.Generator:
        """Not from the model, so that two versions of a detector meet the same randomness."""
        return np.random.default_rng(
            [self._plan.seed, *map(crc32, map(str.encode, (attack, frame_id)))]
        )

    def _seed_detector(self, attack: str, frames: Mapping[str, Frame]) -> None:
        """A detector that samples its points gives the same boxes on whichever worker."""
        seed = int(self._rng(attack, next(iter(frames))).integers(1 << 32))
        torch.manual_seed(seed)
        np.random.seed(seed)  # noqa: NPY002
