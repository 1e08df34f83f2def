"""nuScenes: the clouds, with either mmdet3d's infos or the raw tables as their index."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.datasets import infos, nuscenes_infos
from lidar_gate.datasets.clouds import XYZI, CloudFormat, refuse_too_many
from lidar_gate.datasets.frame import USUAL_SWEEPS, Dataset, Frame, Sweeps, checked_boxes
from lidar_gate.datasets.nuscenes_sample import Sample
from lidar_gate.datasets.nuscenes_splits import SPLITS
from lidar_gate.datasets.nuscenes_tables import Tables
from lidar_gate.datasets.poses import transform
from lidar_gate.errors import GateError

_USUAL_SWEEP_COUNT = 9
# The time lag takes the place of the ring.
_CLOUDS = CloudFormat((*XYZI, "ring"), max_intensity=255)


class NuScenes(Dataset):
    def __init__(self, root: Path, split: str) -> None:
        # Infos are far quicker to open. Naming the tables' own folder asks for the tables.
        versions = [root.name] if root.name in SPLITS and (root / "scene.json").exists() else []
        self._root = root.parent if versions else root
        self._samples: dict[str, Sample] = {}
        self._tables: Tables | None = None
        self._index = infos.infos_file(root, "nuscenes", split)
        versions = versions or [name for name in SPLITS if (root / name).is_dir()]
        if self._index.is_file():
            self._samples = nuscenes_infos.read_samples(self._index)
            self._scenes = nuscenes_infos.scenes_by_time(self._samples)
        elif version := next((name for name in versions if split in SPLITS[name]), None):
            self._index = self._root / version
            self._tables = Tables(self._index)
            self._scenes = self._tables.scenes(split)
        else:
            self._scenes = {}
        if not self._scenes:
            others = infos.splits_with_infos(root, "nuscenes")
            for name in versions:
                others += filter(Tables(self._root / name).scenes, SPLITS[name])
            raise GateError(
                f"{root}: no frames of the split {split}, in nuscenes_infos_{split}.pkl or in the "
                f"tables of {' or '.join(SPLITS)}. Its splits: {', '.join(others) or 'none'}"
            )
        self.layout = self._index.name

    def scenes(self) -> Mapping[str, str]:
        return self._scenes

    def narrow(self, frame_ids: Collection[str]) -> None:
        samples = self._tables.samples(frame_ids) if self._tables else self._samples
        self._samples, self._tables = {each: samples[each] for each in frame_ids}, None

    def read(self, frame_id: str, sweeps: Sweeps = USUAL_SWEEPS) -> Frame:
        sample = (self._tables.samples([frame_id]) if self._tables else self._samples)[frame_id]
        where = f"{self._index}, frame {frame_id}"
        known = sample.labels >= 0
        boxes = checked_boxes(where, sample.boxes[known])
        extras = {
            "has_returns": sample.has_returns[known],
            "velocities_mps": sample.velocities_mps[known],
            "level_from_lidar": sample.level_from_lidar,
            "level_bike_racks": sample.level_bike_racks,
        }
        if sample.attributes is not None:
            extras["attributes"] = sample.attributes[known]
        cloud, dropped = self._merged(where, sample, sweeps)
        return Frame(cloud, boxes, sample.labels[known], extras, dropped)

    def _merged(self, where: str, sample: Sample, sweeps: Sweeps) -> tuple[Array, int]:
        key, *history = sample.scans
        count = _USUAL_SWEEP_COUNT if sweeps.count is None else sweeps.count
        if sweeps.pads and not history:
            history = [key] * count
        parts, dropped = list[Array](), 0
        for scan in [key, *history[:count]]:
            if not (np.abs([*scan.key_from_scan.flat, key.time_s - scan.time_s]) < 1e4).all():
                raise GateError(f"{where}: a sweep's pose or time is not finite, or absurd")
            cloud, not_finite = _CLOUDS.read(self._root / scan.file)
            if parts and sweeps.drops_close:
                cloud = cloud[(np.abs(cloud[:, 0]) >= 1) | (np.abs(cloud[:, 1]) >= 1)]
            if parts:
                cloud[:, :3] = transform(scan.key_from_scan, cloud[:, :3])
            cloud[:, 4] = key.time_s - scan.time_s
            parts.append(cloud)
            dropped += not_finite
            refuse_too_many(where, sum(map(len, parts)))
        return np.concatenate(parts), dropped
