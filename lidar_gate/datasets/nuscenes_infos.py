"""mmdet3d's nuScenes info files, in the layouts from before and after version 1.1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.datasets.frame import MAX_BOXES
from lidar_gate.datasets.pickles import read_pickle
from lidar_gate.errors import GateError


@dataclass(frozen=True)
class Scan:
    file: str
    """Relative to the data root."""
    time_s: float
    key_from_scan: Array
    """4 x 4, into the key frame's LiDAR frame."""


@dataclass(frozen=True)
class Sample:
    token: str
    scans: Sequence[Scan]
    """The key frame, then the earlier sweeps from the nearest back."""
    boxes: Array
    names: Array
    has_returns: Array
    """Per box, whether any LiDAR or radar return lies in it."""
    level_from_lidar: Array
    """3 x 4, to the map's axes about the vehicle, where the official evaluator measures."""


def read_infos(path: Path) -> list[Sample]:
    content = read_pickle(path)
    try:
        if isinstance(content, dict) and "data_list" in content:
            names = {label: name for name, label in content["metainfo"]["categories"].items()}
            samples = [_from_new(info, names) for info in content["data_list"]]
        else:
            infos = content["infos"] if isinstance(content, dict) else content
            samples = _in_gate_convention([_from_old(info) for info in infos])
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise GateError(
            f"{path}: not labelled nuScenes infos in either of mmdet3d's layouts "
            f"({type(error).__name__}: {error})"
        ) from None
    for sample in samples:
        if len(sample.boxes) > MAX_BOXES:
            raise GateError(f"{path}: {sample.token} has over the limit of {MAX_BOXES:,} boxes")
        if not (np.isfinite(sample.boxes).all() and (sample.boxes[:, 3:6] > 0).all()):
            raise GateError(f"{path}: {sample.token} has a box that is not finite, or has no size")
    return samples


def _scan(written: str, time_s: float, key_from_scan: Array) -> Scan:
    """Infos hold paths as they were on the machine that made them, or only a key frame's name."""
    parts = PureWindowsPath(written).parts
    folder = "sweeps" if "sweeps" in parts[-3:] else "samples"
    return Scan(f"{folder}/LIDAR_TOP/{parts[-1]}", float(time_s), key_from_scan)


def _pose(rotation: Any, translation: Any) -> Array:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, translation
    return pose


def _rotation(wxyz: Sequence[float]) -> Array:
    # Not scipy's, which takes longer to import than listing the tests may.
    w, *vector = np.array(wxyz) / np.linalg.norm(wxyz)
    cross = np.cross(np.eye(3), vector)
    return np.eye(3) + 2 * w * cross + 2 * cross @ cross


def _from_new(info: dict[str, Any], names: dict[int, str]) -> Sample:
    lidar, instances = info["lidar_points"], info["instances"]
    scans = [_scan(lidar["lidar_path"], info["timestamp"], np.eye(4))]
    for sweep in info.get("lidar_sweeps", []):
        key_from_scan = np.linalg.inv(sweep["lidar_points"]["lidar2sensor"])
        scans.append(_scan(sweep["lidar_points"]["lidar_path"], sweep["timestamp"], key_from_scan))
    return Sample(
        token=str(info["token"]),
        scans=scans,
        boxes=np.array([each["bbox_3d"] for each in instances], float).reshape(len(instances), 7),
        names=np.array([names.get(each["bbox_label_3d"], "") for each in instances], str),
        has_returns=np.array([each["bbox_3d_isvalid"] for each in instances], bool),
        level_from_lidar=np.array(info["ego2global"])[:3, :3] @ np.array(lidar["lidar2ego"])[:3],
    )


def _from_old(info: dict[str, Any]) -> Sample:
    scans = [_scan(info["lidar_path"], info["timestamp"] / 1e6, np.eye(4))]
    for sweep in info["sweeps"]:
        key_from_scan = _pose(sweep["sensor2lidar_rotation"], sweep["sensor2lidar_translation"])
        scans.append(_scan(sweep["data_path"], sweep["timestamp"] / 1e6, key_from_scan))
    ego_from_lidar = _pose(_rotation(info["lidar2ego_rotation"]), info["lidar2ego_translation"])
    names = np.array(info["gt_names"], str)
    return Sample(
        token=str(info["token"]),
        scans=scans,
        boxes=np.array(info["gt_boxes"], float).reshape(len(names), 7),
        names=names,
        has_returns=np.array(info["valid_flag"], bool).reshape(len(names)),
        level_from_lidar=_rotation(info["ego2global_rotation"]) @ ego_from_lidar[:3],
    )


def _in_gate_convention(samples: list[Sample]) -> list[Sample]:
    """The old layout was written with both box conventions. Only the cars' sizes say which."""
    cars = np.concatenate([np.zeros((0, 7)), *(s.boxes[s.names == "car"] for s in samples)])
    if not len(cars):
        raise ValueError("without a car, its box convention cannot be told")
    if np.median(cars[:, 3] - cars[:, 4]) > 0:
        return samples
    return [
        replace(
            s, boxes=np.column_stack([s.boxes[:, [0, 1, 2, 4, 3, 5]], -s.boxes[:, 6] - np.pi / 2])
        )
        for s in samples
    ]
