"""mmdet3d's nuScenes info files."""

from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.datasets import infos
from lidar_gate.datasets.nuscenes_sample import CLASSES, Sample, Scan
from lidar_gate.datasets.poses import pose, rigid, rotation
from lidar_gate.errors import GateError

# Key frames are half a second apart.
_SCENE_BREAK_S = 2.0


def read_samples(path: Path) -> dict[str, Sample]:
    """In the order of recording."""
    records = infos.read_infos(path, _from_old, _from_new)
    ordered = sorted(records.items(), key=lambda each: each[1][0].scans[0].time_s)
    samples = {token: sample for token, (sample, _) in ordered}
    is_old = ordered[0][1][1]
    return _in_gate_convention(path, samples) if is_old else samples


def scenes_by_time(samples: dict[str, Sample]) -> dict[str, str]:
    """Infos do not name scenes, so a scene is a run of frames without a break."""
    scenes, first, last_s = {}, "", -np.inf
    for token, sample in samples.items():
        if sample.scans[0].time_s - last_s > _SCENE_BREAK_S:
            first = token
        scenes[token], last_s = first, sample.scans[0].time_s
    return scenes


def _scan(written: str, time_s: float, key_from_scan: Array) -> Scan:
    parts = PureWindowsPath(written).parts
    folder = "sweeps" if "sweeps" in parts[-3:] else "samples"
    return Scan(f"{folder}/LIDAR_TOP/{parts[-1]}", float(time_s), key_from_scan)


def _from_new(info: infos.Info, metainfo: infos.Info) -> tuple[str, tuple[Sample, bool]]:
    lidar, instances, names = info["lidar_points"], info["instances"], infos.class_names(metainfo)
    scans = [_scan(lidar["lidar_path"], info["timestamp"], np.eye(4))]
    for sweep in info.get("lidar_sweeps", []):
        key_from_scan = np.linalg.inv(sweep["lidar_points"]["lidar2sensor"])
        scans.append(_scan(sweep["lidar_points"]["lidar_path"], sweep["timestamp"], key_from_scan))
    velocities_mps = [each.get("velocity", [np.nan] * 2) for each in instances]
    sample = Sample(
        scans=scans,
        boxes=np.array([each["bbox_3d"] for each in instances], float).reshape(len(instances), 7),
        labels=infos.labels_of(
            [names.get(each["bbox_label_3d"], "") for each in instances], CLASSES
        ),
        has_returns=np.array([each["bbox_3d_isvalid"] for each in instances], bool).reshape(-1),
        velocities_mps=np.array(velocities_mps, float).reshape(len(instances), 2),
        level_from_lidar=rigid(info["ego2global"])[:3, :3] @ rigid(lidar["lidar2ego"])[:3],
    )
    return str(info["token"]), (sample, False)


def _from_old(info: infos.Info) -> tuple[str, tuple[Sample, bool]]:
    scans = [_scan(info["lidar_path"], info["timestamp"] / 1e6, np.eye(4))]
    for sweep in info["sweeps"]:
        key_from_scan = pose(sweep["sensor2lidar_rotation"], sweep["sensor2lidar_translation"])
        scans.append(_scan(sweep["data_path"], sweep["timestamp"] / 1e6, key_from_scan))
    ego_from_lidar = pose(rotation(info["lidar2ego_rotation"]), info["lidar2ego_translation"])
    names = info["gt_names"]
    sample = Sample(
        scans=scans,
        boxes=np.array(info["gt_boxes"], float).reshape(len(names), 7),
        labels=infos.labels_of(names, CLASSES),
        has_returns=np.array(info["valid_flag"], bool).reshape(len(names)),
        velocities_mps=np.array(info["gt_velocity"], float).reshape(len(names), 2),
        level_from_lidar=rigid(rotation(info["ego2global_rotation"]) @ ego_from_lidar[:3])[:3],
    )
    return str(info["token"]), (sample, True)


def _in_gate_convention(path: Path, samples: dict[str, Sample]) -> dict[str, Sample]:
    """The old layout was written with both box conventions. Only the cars' sizes say which."""
    cars = np.concatenate(
        [each.boxes[each.labels == CLASSES.index("car")] for each in samples.values()]
    )
    if not len(cars):
        raise GateError(f"{path}: without a car, its box convention cannot be told")
    if np.median(cars[:, 3] - cars[:, 4]) > 0:
        return samples

    def turned(boxes: Array) -> Array:
        return np.column_stack([boxes[:, [0, 1, 2, 4, 3, 5]], -boxes[:, 6] - np.pi / 2])

    return {token: replace(each, boxes=turned(each.boxes)) for token, each in samples.items()}
