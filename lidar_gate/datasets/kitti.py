"""KITTI's object benchmark, from its official files or mmdet3d's infos. Images are not needed."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.datasets import infos, kitti_labels, text
from lidar_gate.datasets.clouds import XYZI, CloudFormat
from lidar_gate.datasets.frame import USUAL_SWEEPS, Dataset, Frame, Sweeps, checked_boxes
from lidar_gate.datasets.kitti_labels import CameraLabels
from lidar_gate.datasets.poses import transform
from lidar_gate.errors import GateError

# KITTI's images differ by a few pixels from day to day. This is the largest on each axis.
IMAGE_SIZE_PX = (1242, 376)

_CLOUDS = CloudFormat(XYZI, max_intensity=1)


class Kitti(Dataset):
    def __init__(self, root: Path, split: str) -> None:
        self._folder = root / "training"
        if not self._folder.is_dir():
            raise GateError(f"{root}: no folder training/, so this is not KITTI's layout")
        # The whole scans where there are any: both are cut to the camera's view all the same.
        whole = any(self._folder.glob("velodyne/*.bin"))
        reduced = self._folder / "velodyne_reduced"
        self._clouds = reduced if reduced.is_dir() and not whole else self._folder / "velodyne"

        listed, self._infos_file = (
            text.split_file(root, split),
            infos.infos_file(root, "kitti", split),
        )
        self._infos: dict[str, CameraLabels] = {}
        has_text = listed.is_file() and (self._folder / "label_2").is_dir()
        if self._infos_file.is_file() and not has_text:
            self._infos = infos.read_infos(self._infos_file, _from_old, _from_new)
            self._frame_ids = list(self._infos)
        else:
            # The official download comes without splits.
            every = (file.stem for file in self._clouds.glob("[0-9]*.bin"))
            self._frame_ids = text.read_split(listed, _frame_id, every)
        labels = self._infos_file.name if self._infos else "label_2"
        self.layout = f"{labels} and {self._clouds.name}"

    def scenes(self) -> Mapping[str, str]:
        # Neither layout says which drive a frame comes from.
        return {frame_id: frame_id for frame_id in self._frame_ids}

    def narrow(self, frame_ids: Collection[str]) -> None:
        self._infos = {each: self._infos[each] for each in frame_ids if each in self._infos}

    def read(self, frame_id: str, sweeps: Sweeps = USUAL_SWEEPS) -> Frame:
        if self._infos:
            stored, where = self._infos[frame_id], f"{self._infos_file}, frame {frame_id}"
        else:
            files = [self._folder / folder / f"{frame_id}.txt" for folder in ("label_2", "calib")]
            stored, where = kitti_labels.from_text(files[0], files[1]), str(files[0])
        cloud, dropped = _CLOUDS.read(self._clouds / f"{frame_id}.bin")
        known, image_from_lidar = (
            stored.labels >= 0,
            stored.image_from_camera @ stored.camera_from_lidar,
        )

        # Only what the camera saw is labelled: a true car elsewhere would count as a false one.
        pixels, depth_m = to_pixels(transform(image_from_lidar, cloud[:, :3]))
        in_view = (depth_m > 0) & ((pixels >= 0) & (pixels < IMAGE_SIZE_PX)).all(axis=1)
        extras = {
            "moderate": stored.moderate[known],
            "image_from_lidar": image_from_lidar,
            "camera_from_lidar": stored.camera_from_lidar,
        }
        boxes = checked_boxes(where, stored.boxes[known])
        return Frame(cloud[in_view], boxes, stored.labels[known], extras, dropped)


def _frame_id(where: str, line: str) -> str:
    if not line.isdecimal():
        raise GateError(f"{where}: {line[:40]!r} is not a frame id such as 000008")
    return line.zfill(6)


def _from_old(info: infos.Info) -> tuple[str, CameraLabels]:
    return f"{info['image']['image_idx']:06d}", kitti_labels.from_old_info(info)


def _from_new(info: infos.Info, metainfo: infos.Info) -> tuple[str, CameraLabels]:
    frame_id = Path(infos.file_name(info["lidar_points"]["lidar_path"])).stem
    return frame_id, kitti_labels.from_new_info(info, "CAM2", infos.class_names(metainfo))


def to_pixels(scaled: Array) -> tuple[Array, Array]:
    """The pixels and depths of `(..., 3)` points that went through `image_from_lidar`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return scaled[..., :2] / scaled[..., 2:], scaled[..., 2]
