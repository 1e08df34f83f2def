"""The table of datasets, and the choice of frames from one."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from lidar_gate.datasets import kitti, kitti_labels, nuscenes, nuscenes_sample, waymo, waymo_frame
from lidar_gate.datasets.custom import Custom, Description
from lidar_gate.datasets.frame import USUAL_SENSOR, Dataset, Sensor
from lidar_gate.datasets.simulated import dataset as simulated


@dataclass(frozen=True)
class DatasetKind:
    open: Callable[[Path, str], Dataset]
    """From the data root and the split."""
    classes: tuple[str, ...]
    car: tuple[str, ...]
    safety_critical: tuple[str, ...]
    scoring: Literal["centre_distance", "nuscenes", "kitti", "waymo"] = "centre_distance"
    """The module of `lidar_gate.criteria.scoring` that gives its AP."""
    preset_frames: Mapping[str, int | None] = field(
        default_factory=lambda: {"smoke": 8, "standard": 200, "paper": None}
    )
    synonyms: Mapping[str, str] = field(default_factory=dict)
    """Other names for its classes, in lower case."""
    min_share_with_points: float = 0.5
    reads_files: bool = True
    sensor: Sensor = USUAL_SENSOR


def custom_kind(table: Description) -> DatasetKind:
    groups = table.classes, table.car, table.safety_critical
    return DatasetKind(
        partial(Custom, table),
        *groups,
        min_share_with_points=table.min_share_with_points,
        sensor=Sensor(table.sensor_m, table.beam_spacing_deg),
    )


_CAR, _ON_FOOT_OR_BICYCLE = ("Car",), ("Pedestrian", "Cyclist")

DATASETS = {
    "simulated": DatasetKind(
        simulated.Simulated,
        simulated.CLASSES,
        _CAR,
        _ON_FOOT_OR_BICYCLE,
        preset_frames={"smoke": 8, "standard": 32, "paper": 32},
        reads_files=False,
    ),
    "kitti": DatasetKind(kitti.Kitti, kitti_labels.CLASSES, _CAR, _ON_FOOT_OR_BICYCLE, "kitti"),
    "nuscenes": DatasetKind(
        nuscenes.NuScenes,
        nuscenes_sample.CLASSES,
        ("car",),
        ("pedestrian", "bicycle", "motorcycle"),
        "nuscenes",
        synonyms={"cyclist": "bicycle"},
        sensor=Sensor(beam_spacing_deg=1.33),
    ),
    "waymo": DatasetKind(
        waymo.open_waymo,
        waymo_frame.CLASSES,
        _CAR,
        _ON_FOOT_OR_BICYCLE,
        "waymo",
        synonyms={"vehicle": "car"},
        # Its clouds are in the vehicle's frame. This is the LiDAR on the roof.
        sensor=Sensor((1.43, 0.0, 2.184), 0.31),
    ),
    "custom": custom_kind(Description()),
}


def choose_frames(scenes: Mapping[str, str], count: int | None) -> dict[str, str]:
    """A fixed choice that takes a frame of every scene before a second of any, in their order.

    A smaller choice is part of every larger one, so their trials can be shared.
    """
    shuffled = sorted(scenes, key=lambda frame_id: hashlib.sha256(frame_id.encode()).digest())
    taken: Counter[str] = Counter()
    turn = {}
    for frame_id in shuffled:
        turn[frame_id] = taken[scenes[frame_id]]
        taken[scenes[frame_id]] += 1
    chosen = set(sorted(shuffled, key=turn.__getitem__)[:count])
    return {frame_id: scene for frame_id, scene in scenes.items() if frame_id in chosen}
