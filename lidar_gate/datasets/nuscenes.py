"""nuScenes, as mmdet3d's users keep it: the clouds, and an info file for each split."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.datasets.clouds import read_bin
from lidar_gate.datasets.frame import USUAL_SWEEPS, Frame, Sweeps
from lidar_gate.datasets.nuscenes_infos import read_infos
from lidar_gate.errors import GateError

CLASSES = (
    *("car", "truck", "bus", "trailer", "construction_vehicle"),
    *("pedestrian", "motorcycle", "bicycle", "traffic_cone", "barrier"),
)
_USUAL_SWEEP_COUNT = 9
# Key frames are half a second apart.
_SCENE_BREAK_S = 2.0


class NuScenes:
    def __init__(self, root: Path | None, split: str) -> None:
        if root is None:
            raise GateError("--dataset nuscenes needs --data-root")
        path = root / f"nuscenes_infos_{split}.pkl"
        if not path.is_file():
            raise GateError(f"{path}: no such file. mmdet3d's tools/create_data.py writes it")
        samples = sorted(read_infos(path), key=lambda sample: sample.scans[0].time_s)
        self._root, self._samples = root, {sample.token: sample for sample in samples}
        if not samples or len(self._samples) < len(samples):
            raise GateError(f"{path}: lists no frames, or lists one twice")

    def scenes(self) -> Mapping[str, str]:
        """Infos do not name scenes, so a scene is a run of frames without a break."""
        scenes, first, last_s = {}, "", -np.inf
        for token, sample in self._samples.items():
            if sample.scans[0].time_s - last_s > _SCENE_BREAK_S:
                first = token
            scenes[token], last_s = first, sample.scans[0].time_s
        return scenes

    def read(self, frame_id: str, sweeps: Sweeps = USUAL_SWEEPS) -> Frame:
        sample = self._samples[frame_id]
        key, *history = sample.scans
        count = _USUAL_SWEEP_COUNT if sweeps.count is None else sweeps.count
        if sweeps.pads and not history:
            history = [key] * count

        parts, dropped = list[Array](), 0
        for scan in [key, *history[:count]]:
            cloud, not_finite = read_bin(self._root / scan.file, 5, 255.0)
            if parts and sweeps.drops_close:
                cloud = cloud[np.abs(cloud[:, :2]).max(axis=1) >= 1]
            cloud[:, :3] = cloud[:, :3] @ scan.key_from_scan[:3, :3].T + scan.key_from_scan[:3, 3]
            cloud[:, 4] = key.time_s - scan.time_s
            parts.append(cloud)
            dropped += not_finite

        # The other categories, such as animals, are not part of the detection task.
        known = np.isin(sample.names, CLASSES)
        labels = np.array([CLASSES.index(name) for name in sample.names[known]], dtype=np.int64)
        extras = {
            "has_returns": sample.has_returns[known],
            "level_from_lidar": sample.level_from_lidar,
        }
        boxes = sample.boxes[known].astype(np.float32)
        return Frame(np.concatenate(parts), boxes, labels, extras, dropped)
