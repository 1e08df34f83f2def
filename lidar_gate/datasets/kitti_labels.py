"""Labels in a camera's frame: KITTI's text files, and the infos that mmdet3d makes of them.

Before version 1.4, mmdet3d stored Waymo's labels in the same way.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.datasets import text
from lidar_gate.datasets.frame import MAX_BOXES, lifted
from lidar_gate.datasets.infos import labels_of
from lidar_gate.datasets.poses import rigid, transform
from lidar_gate.errors import GateError

# Waymo's three classes are the first three.
CLASSES = ("Car", "Pedestrian", "Cyclist", "Van", "Truck", "Person_sitting", "Tram", "Misc")
MODERATE_MIN_HEIGHT_PX = 25
_MATRIX_SHAPES = {"P2": (3, 4), "R0_rect": (3, 3), "Tr_velo_to_cam": (3, 4)}


@dataclass(frozen=True)
class CameraLabels:
    labels: Array
    """Indices into `CLASSES`, or -1."""
    rows: Array
    """Per object: its floor's centre; length, height, width; the turn about the camera's y."""
    moderate: Array
    """Per object, whether it meets KITTI's moderate difficulty."""
    camera_from_lidar: Array
    image_from_camera: Array

    @property
    def boxes(self) -> Array:
        floor_m = transform(np.linalg.inv(self.camera_from_lidar), self.rows[:, :3])
        yaw_rad = -self.rows[:, 6] - np.pi / 2
        return lifted(np.column_stack([floor_m, self.rows[:, [3, 5, 4]], yaw_rad]))


def _labels(names: Any, rows: Any, views: Any, camera: Any, projection: Any) -> CameraLabels:
    """`views` has, per object, truncation, occlusion and the image box."""
    labels = labels_of(names, CLASSES)
    truncation, occlusion, _, top_px, _, bottom_px = np.array(views, float).reshape(len(names), 6).T
    moderate = (bottom_px - top_px > MODERATE_MIN_HEIGHT_PX) & (occlusion <= 1)
    rows = np.array(rows, float).reshape(len(names), 7)
    projection = np.array(projection, float).reshape(-1, 4)[:3]
    return CameraLabels(labels, rows, moderate & (truncation <= 0.3), rigid(camera), projection)


def from_text(label_file: Path, calibration_file: Path) -> CameraLabels:
    projection, rectification, unrectified_from_lidar = _read_calibration(calibration_file)
    names: list[str] = []
    records = []
    for where, line in text.lines(label_file):
        name, *words = line.split()
        if len(words) not in (14, 15):
            raise GateError(f"{where}: {len(words) + 1} columns, not 15 (or 16, with a score)")
        if name.lower() not in (*map(str.lower, CLASSES), "dontcare"):
            raise GateError(f"{where}: unknown class {name!r}; KITTI has {', '.join(CLASSES)}")
        if len(names) == MAX_BOXES:
            raise GateError(f"{label_file}: more than the limit of {MAX_BOXES:,} boxes")
        names.append(name)
        records.append(text.numbers(where, words[:14]))
    fields = np.array(records).reshape(-1, 14)
    rows, views = fields[:, [10, 11, 12, 9, 7, 8, 13]], fields[:, [0, 1, 3, 4, 5, 6]]
    try:
        return _labels(names, rows, views, rectification @ unrectified_from_lidar, projection)
    except ValueError as error:
        raise GateError(f"{calibration_file}: {error}") from None


def _read_calibration(path: Path) -> list[Array]:
    rows = {line.split(":")[0].strip().lower(): (where, line) for where, line in text.lines(path)}
    matrices = []
    for name, (height, width) in _MATRIX_SHAPES.items():
        if name.lower() not in rows:
            raise GateError(f"{path}: no line starts with '{name}:'")
        where, line = rows[name.lower()]
        values = text.numbers(where, line.partition(":")[2].split())
        if len(values) != height * width:
            raise GateError(f"{where}: {name} has {len(values)} values, not {height * width}")
        matrix = np.eye(4)
        matrix[:height, :width] = values.reshape(height, width)
        if abs(np.linalg.det(matrix)) < 1e-6:
            raise GateError(f"{where}: {name} cannot be inverted")
        matrices.append(matrix)
    return matrices


def from_old_info(info: Mapping[str, Any]) -> CameraLabels:
    labels, calibration = info["annos"], info["calib"]
    rows = np.column_stack([labels[key] for key in ("location", "dimensions", "rotation_y")])
    views = np.column_stack([labels[key] for key in ("truncated", "occluded", "bbox")])
    camera_from_lidar = calibration["R0_rect"] @ calibration["Tr_velo_to_cam"]
    return _labels(labels["name"], rows, views, camera_from_lidar, calibration["P2"])


def from_new_info(info: Mapping[str, Any], camera: str, names: Mapping[int, str]) -> CameraLabels:
    instances, image = info["instances"], info["images"][camera]
    return _labels(
        [names.get(each["bbox_label_3d"], "") for each in instances],
        [each["bbox_3d"] for each in instances],
        [[each["truncated"], each["occluded"], *each["bbox"]] for each in instances],
        image["lidar2cam"],
        image["cam2img"],
    )
