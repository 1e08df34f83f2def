"""Runs searches on one detector, and predicts afresh on what they return."""

import importlib
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lidar_gate.arrays import Array
from lidar_gate.attacks import corruptions
from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.attacks.scene import Scene
from lidar_gate.datasets.frame import Frame
from lidar_gate.detectors.checked import CheckedDetector
from lidar_gate.detectors.protocol import Detections
from lidar_gate.geometry.matching import ScoredBoxes, match_by_centre
from lidar_gate.runner import seeds
from lidar_gate.runner.devices import BATCH_SIZES
from lidar_gate.runner.driver import Driver, Ledger
from lidar_gate.runner.plan import Plan

_LOWEST_KEPT_SCORE = 0.01


class Searcher:
    def __init__(
        self, plan: Plan, detector: CheckedDetector, draws: int = 1, span: float | None = None
    ) -> None:
        self.plan, self.detector = plan, detector
        self.driver = Driver(detector, BATCH_SIZES[detector.device.type], draws, span)

    def scene(
        self, attack: str, frame_id: str, frame: Frame, clean: ScoredBoxes | None = None
    ) -> Scene:
        matching, cloud = self.plan.matching, self.tensor(frame.cloud)
        tested = np.isin(frame.labels, self.detector.tested_labels)
        boxes, labels = frame.boxes[tested], frame.labels[tested]
        clean = (self.found([cloud])[0] if clean is None else clean).above(matching.lost_below)
        point_range_m = getattr(self.detector.detector, "point_range_m", None)
        return Scene(
            cloud=cloud,
            boxes=self.tensor(boxes),
            labels=self.tensor(labels),
            targets=self.tensor(match_by_centre(clean, boxes, labels, matching.radius_m) >= 0),
            clean=Detections(*map(self.tensor, (clean.boxes, clean.scores, clean.labels))),
            match_radius_m=matching.radius_m,
            lost_below=matching.lost_below,
            point_range_m=None if point_range_m is None else self.tensor(point_range_m).view(2, 3),
            rng=seeds.generator(self.plan.seed, attack, frame_id),
            sensor=self.plan.dataset_kind.sensor,
        )

    def search(
        self, attack: str, scenes: Sequence[Scene], budget: Budget | None = None
    ) -> list[Ledger]:
        """As the plan says; or, given a budget, by the standard search."""
        kind, recipe = ATTACKS[attack], "standard" if budget else self.plan.recipe
        budget = budget or self.plan.attacks[attack]
        start = partial(corruptions.search, kind.corruption) if kind.corruption else kind.search
        start = start or getattr(importlib.import_module(f"lidar_gate.attacks.{attack}"), recipe)

        def has_aim(scene: Scene) -> bool:
            # The study's losses aim at every label, found or not.
            objects = len(scene.boxes) if recipe == "paper" else scene.targets.any()
            return bool(len(scene.cloud) and (objects or kind.corruption))

        aims = list(map(has_aim, scenes))
        searches = [start(scene, budget) for scene, aim in zip(scenes, aims, strict=True) if aim]
        ledgers = iter(self.driver.run(searches, budget))
        return [next(ledgers) if aim else Ledger() for aim in aims]

    def attacked_cloud(self, attack: str, scene: Scene, budget: Budget | None = None) -> Tensor:
        (ledger,) = self.search(attack, [scene], budget)
        return ledger.edit.apply(scene.cloud) if ledger.edit else scene.cloud

    def found(self, clouds: Sequence[Tensor], moving: bool = False) -> list[ScoredBoxes]:
        """Down to the low score that a trial keeps."""
        lowest = min(_LOWEST_KEPT_SCORE, self.plan.matching.score_threshold)
        return [each.on_host().above(lowest) for each in self.driver.predict(clouds, moving)]

    def matched(self, truth: Scene | Frame, found: ScoredBoxes) -> Array:
        """Which of the labelled objects count as found."""
        boxes, labels = (
            each.cpu().numpy() if isinstance(each, Tensor) else each
            for each in (truth.boxes, truth.labels)
        )
        found = found.above(self.plan.matching.score_threshold)
        return match_by_centre(found, boxes, labels, self.plan.matching.radius_m) >= 0

    def tensor(self, values: object) -> Tensor:
        return torch.as_tensor(values, device=self.detector.device)
