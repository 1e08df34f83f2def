"""What the benchmarks share: the gate's options, and its runner in this process."""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch

from lidar_gate.arrays import Array
from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.attacks.edits import Edit
from lidar_gate.attacks.scene import Scene
from lidar_gate.cli.options import OPTIONS
from lidar_gate.cli.settings import resolve_settings
from lidar_gate.datasets.catalog import choose_frames
from lidar_gate.datasets.frame import Frame
from lidar_gate.geometry.boxes import grown, locate_points
from lidar_gate.runner.attacking import Attacker
from lidar_gate.runner.worker import Worker

_Result = TypeVar("_Result")


def gate_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, argument_default=argparse.SUPPRESS)
    for name, details in OPTIONS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", **details)
    parser.add_argument("--cut-m", type=float, help="keep only the points this near an object")
    parser.add_argument("--skip", type=int, help="leave out what --frames SKIP would take")
    return parser


def timed(work: Callable[[], _Result]) -> tuple[_Result, float]:
    started = time.perf_counter()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return result, time.perf_counter() - started


class Rig:
    """One detector on some frames."""

    def __init__(self, given: dict[str, Any]) -> None:
        given = dict(given)
        cut_m, skip = given.pop("cut_m", None), given.pop("skip", 0)
        settings = resolve_settings(given)
        self.plan, self.criteria = settings.plan, settings.criteria
        worker, (self.model,) = Worker(self.plan), self.plan.models
        self.facts = worker.prepare().models[self.model]
        self.attacker = worker.attacker(self.model)
        self.detector = worker.detector(self.model)
        budgets = {name: ATTACKS[name].paper for name in self.plan.attacks}
        self.paper = Attacker(replace(self.plan, recipe="paper", attacks=budgets), self.detector)
        skipped = choose_frames(self.plan.frames, skip)
        self.frames = {
            name: worker.frame(self.model, name) for name in self.plan.frames if name not in skipped
        }
        if cut_m is not None:
            self.frames = {name: self._cut(frame, cut_m) for name, frame in self.frames.items()}
        self.clean = self.attacker.clean_trials(self.frames)

    def _cut(self, frame: Frame, margin_m: float) -> Frame:
        boxes = torch.tensor(frame.boxes[np.isin(frame.labels, self.detector.tested_labels)])
        near = locate_points(torch.tensor(frame.cloud[:, :3]), grown(boxes, margin_m)).owner >= 0
        return replace(frame, cloud=frame.cloud[near.numpy()])

    def scenes(self, attack: str) -> list[Scene]:
        pairs = zip(self.frames.items(), (t.found["clean"] for t in self.clean), strict=True)
        scenes = (self.attacker.scene(attack, *frame, clean) for frame, clean in pairs)
        return [scene for scene in scenes if scene.targets.any()]

    def eligible(self, scene: Scene) -> Array:
        return self.attacker.matched(scene, scene.clean.on_host())

    def lost(self, scene: Scene, edit: Edit | None) -> int:
        """By a fresh prediction on the whole cloud."""
        assert edit is not None
        (found,) = self.attacker.driver.predict([edit.apply(scene.cloud)])
        return int((self.eligible(scene) & ~self.attacker.matched(scene, found.on_host())).sum())
