"""The table of datasets, and the choice of frames from one."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lidar_gate.datasets import kitti, nuscenes
from lidar_gate.datasets.frame import Dataset
from lidar_gate.datasets.simulated import dataset as simulated


@dataclass(frozen=True)
class DatasetKind:
    open: Callable[[Path | None, str], Dataset]
    """From the data root and the split."""
    classes: tuple[str, ...]
    car: tuple[str, ...]
    safety_critical: tuple[str, ...]
    average_precision: Literal["centre_distance", "kitti_r40"]
    preset_frames: Mapping[str, int | None]


_REAL_FRAMES = {"smoke": 8, "standard": 200, "paper": None}

DATASETS = {
    "simulated": DatasetKind(
        open=simulated.Simulated,
        classes=simulated.CLASSES,
        car=("Car",),
        safety_critical=("Pedestrian", "Cyclist"),
        average_precision="centre_distance",
        preset_frames={"smoke": 8, "standard": 32, "paper": 32},
    ),
    "kitti": DatasetKind(
        open=kitti.Kitti,
        classes=kitti.CLASSES,
        car=("Car",),
        safety_critical=("Pedestrian", "Cyclist"),
        average_precision="kitti_r40",
        preset_frames=_REAL_FRAMES,
    ),
    "nuscenes": DatasetKind(
        open=nuscenes.NuScenes,
        classes=nuscenes.CLASSES,
        car=("car",),
        safety_critical=("pedestrian", "bicycle", "motorcycle"),
        average_precision="centre_distance",
        preset_frames=_REAL_FRAMES,
    ),
}


def choose_frames(scenes: Mapping[str, str], count: int | None) -> list[str]:
    """A fixed choice that takes a frame of every scene before a second of any.

    A smaller choice is part of every larger one, so their trials can be shared.
    """
    shuffled = sorted(scenes, key=lambda frame_id: hashlib.sha256(frame_id.encode()).digest())
    taken: Counter[str] = Counter()
    turn = {}
    for frame_id in shuffled:
        turn[frame_id] = taken[scenes[frame_id]]
        taken[scenes[frame_id]] += 1
    return sorted(shuffled, key=turn.__getitem__)[:count]
