"""Waymo, as mmdet3d's converter leaves it in `kitti_format`, or as the v2 parquet files."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.datasets import infos, kitti_labels, waymo_frame
from lidar_gate.datasets.frame import USUAL_SWEEPS, Dataset, Frame, Sweeps, lifted
from lidar_gate.datasets.waymo_frame import CLASSES, CLOUDS
from lidar_gate.errors import GateError

_SPLIT_FOLDERS = {"val": "validation", "train": "training"}
# A cloud's file name ends in its number within the segment.
_FRAME_DIGITS = 3


def open_waymo(root: Path, split: str) -> Dataset:
    for folder in (root, root / "kitti_format"):
        if (path := infos.infos_file(folder, "waymo", split)).is_file():
            return KittiFormat(path)
    for folder in (root / _SPLIT_FOLDERS.get(split, split), root):
        if (folder / "lidar").is_dir():
            from lidar_gate.datasets.waymo_parquet import Parquet  # pyarrow is slow to import.

            return Parquet(folder)
    raise GateError(
        f"{root}: neither waymo_infos_{split}.pkl, which mmdet3d's converter writes, nor the v2 "
        f"folder {_SPLIT_FOLDERS.get(split, split)}/lidar is there"
    )


@dataclass(frozen=True)
class _Labels:
    boxes: Array
    labels: Array
    points: Array


class KittiFormat(Dataset):
    def __init__(self, path: Path) -> None:
        self._path, self.layout = path, path.name
        self._labels = infos.read_infos(path, _from_old, _from_new)

    def scenes(self) -> Mapping[str, str]:
        return {frame_id: frame_id[:-_FRAME_DIGITS] for frame_id in sorted(self._labels)}

    def narrow(self, frame_ids: Collection[str]) -> None:
        self._labels = {each: self._labels[each] for each in frame_ids}

    def read(self, frame_id: str, sweeps: Sweeps = USUAL_SWEEPS) -> Frame:
        waymo_frame.refuse_sweeps(sweeps)
        # The validation clouds lie among the training ones.
        cloud = CLOUDS.read(self._path.parent / "training" / "velodyne" / f"{frame_id}.bin")
        stored, where = self._labels[frame_id], f"{self._path}, frame {frame_id}"
        unset = np.zeros(len(stored.labels))
        return waymo_frame.frame(where, cloud, stored.boxes, stored.labels, stored.points, unset)


def _record(file: str, boxes: Array, labels: Array, points: object) -> tuple[str, _Labels]:
    counts = np.array(points, dtype=np.int64).reshape(len(boxes))
    return Path(infos.file_name(file)).stem, _Labels(
        boxes, np.where(labels < 3, labels, -1), counts
    )


def _from_old(info: infos.Info) -> tuple[str, _Labels]:
    stored, points = kitti_labels.from_old_info(info), info["annos"]["num_points_in_gt"]
    return _record(info["point_cloud"]["velodyne_path"], stored.boxes, stored.labels, points)


def _from_new(info: infos.Info, metainfo: infos.Info) -> tuple[str, _Labels]:
    instances = info["instances"]
    # From 1.4 on, the converter names no classes, and leaves the boxes in the vehicle's frame.
    if str(metainfo["info_version"]).startswith("mmdet3d_v"):
        names = dict(enumerate(CLASSES[:3]))
        rows = np.array([each["bbox_3d"] for each in instances], float)
        boxes = lifted(rows.reshape(len(instances), 7))
    else:
        names = infos.class_names(metainfo)
        boxes = kitti_labels.from_new_info(info, "CAM_FRONT", names).boxes
    return _record(
        info["lidar_points"]["lidar_path"],
        boxes,
        infos.labels_of([names.get(each["bbox_label_3d"], "") for each in instances], CLASSES),
        [each["num_lidar_pts"] for each in instances],
    )
