"""Waymo's v2 layout: a folder for each component, with a parquet file for each segment."""

import threading
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import parquet

from lidar_gate.arrays import Array
from lidar_gate.datasets import waymo_frame
from lidar_gate.datasets.clouds import refuse_too_many
from lidar_gate.datasets.frame import USUAL_SWEEPS, Dataset, Frame, Sweeps
from lidar_gate.datasets.poses import rigid
from lidar_gate.datasets.range_images import Laser, Motion, to_points
from lidar_gate.datasets.text import distinct
from lidar_gate.errors import GateError, named

_TIME, _LASER = "key.frame_timestamp_micros", "key.laser_name"
_TOP_LASER = 1
# By Waymo's type: unknown, vehicle, pedestrian, sign, cyclist.
_LABELS = np.array([-1, 0, 1, 3, 2])
_BOX_FIELDS = (*(f"center.{a}" for a in "xyz"), *(f"size.{a}" for a in "xyz"), "heading")
_UNREADABLE = "not a readable Waymo v2 file"


class Parquet(Dataset):
    def __init__(self, folder: Path) -> None:
        self._folder, self.layout = folder, f"the v2 files of {folder.name}"

    @cached_property
    def _scenes(self) -> dict[str, str]:
        scenes: dict[str, str] = {}
        for path in sorted(self._folder.glob("lidar/[!.]*.parquet")):
            with named(path, _UNREADABLE):
                times = np.unique(_column(path, _TIME))
                scenes |= {f"{path.stem}-{time:d}": path.stem for time in times}
        distinct(self._folder / "lidar", list(scenes))
        return scenes

    def scenes(self) -> Mapping[str, str]:
        return self._scenes

    def read(self, frame_id: str, sweeps: Sweeps = USUAL_SWEEPS) -> Frame:
        waymo_frame.refuse_sweeps(sweeps)
        segment, _, written = frame_id.rpartition("-")
        time, path = int(written), self._file("lidar_box", segment)
        cloud = self._cloud(segment, time)
        with named(path, _UNREADABLE):
            rows = parquet.read_table(path, filters=[(_TIME, "=", time)])

            def column(name: str) -> Array:
                return rows[f"[LiDARBoxComponent].{name}"].to_numpy()

            boxes = np.column_stack([column(f"box.{name}") for name in _BOX_FIELDS])
            labels, points = _LABELS[column("type")], column("num_lidar_points_in_box")
            levels = column("difficulty_level.detection")
            return waymo_frame.frame(f"{path}, at {time}", cloud, boxes, labels, points, levels)

    def _file(self, component: str, segment: str) -> Path:
        path = self._folder / component / f"{segment}.parquet"
        if not path.is_file():
            raise GateError(f"{path}: no such file; the component {component} is needed")
        return path

    def _cloud(self, segment: str, time: int) -> tuple[Array, int]:
        lasers, motion = self._lasers(segment), self._motion(segment, time)
        path = self._file("lidar", segment)
        with named(path, _UNREADABLE), np.errstate(all="ignore"):
            rows = {row[_LASER][0].as_py(): row for row in _rows_at(path, time)}
            parts = [
                to_points(image, lasers[name], motion if name == _TOP_LASER else None)
                for number in (1, 2)
                for name in sorted(rows)
                if (image := _image(path, rows[name], "LiDARComponent", number)) is not None
            ]
            cloud = np.concatenate(parts)
        refuse_too_many(f"{path}, at {time}", len(cloud))
        return waymo_frame.CLOUDS.checked(f"{path}, at {time}", cloud)

    def _lasers(self, segment: str) -> dict[int, Laser]:
        path, lasers = self._file("lidar_calibration", segment), {}
        with named(path, _UNREADABLE):
            for stored in parquet.read_table(path).to_pylist():
                row = {name.partition("].")[2]: value for name, value in stored.items()}
                beams_rad = row["beam_inclination.values"]
                lasers[stored[_LASER]] = Laser(
                    rigid(row["extrinsic.transform"]),
                    np.array(beams_rad, float) if beams_rad else None,
                    (row["beam_inclination.min"], row["beam_inclination.max"]),
                )
        return lasers

    def _motion(self, segment: str, time: int) -> Motion:
        path = self._file("lidar_pose", segment)
        with named(path, _UNREADABLE):
            (row,) = (row for row in _rows_at(path, time) if row[_LASER][0].as_py() == _TOP_LASER)
            pixel_poses = np.asarray(_image(path, row, "LiDARPoseComponent", 1), np.float32)
        return Motion(pixel_poses, vehicle_pose(self._file("vehicle_pose", segment), time))


def vehicle_pose(path: Path, time: int) -> Array:
    with named(path, _UNREADABLE):
        (row,) = _rows_at(path, time)
        return rigid(row["[VehiclePoseComponent].world_from_vehicle.transform"][0].as_py())


def _column(path: Path, name: str) -> Array:
    return parquet.ParquetFile(path).read([name])[name].to_numpy()


def _image(path: Path, row: Any, component: str, number: int) -> Array | None:
    name = f"[{component}].range_image_return{number}"
    values, shape = row[f"{name}.values"][0], row[f"{name}.shape"][0].as_py()
    if not (values.is_valid and shape):
        return None
    refuse_too_many(path, shape[0] * shape[1])
    return values.values.to_numpy().reshape(shape)


class _Cursors(threading.local):
    """By component: the file last read, the number of its next row, and the rows from there."""

    def __init__(self) -> None:
        self.at: dict[str, tuple[object, int, Iterator[Any]]] = {}


_CURSORS = _Cursors()


def _rows_at(path: Path, time: int) -> list[Any]:
    """A row group may unpack to gigabytes, and cannot be entered in the middle.

    So rows stream past one at a time, and the next frame of a segment goes on from here.
    """
    wanted = np.flatnonzero(_column(path, _TIME) == time)
    if not len(wanted):
        raise GateError(f"{path}: no row for the frame at {time}")
    file = parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
    starts, identity, found = np.cumsum([0, *sizes]), (path, path.stat().st_mtime_ns), []
    last_read, place, rows = _CURSORS.at.pop(path.parent.name, (None, 0, iter(())))
    for number in wanted.tolist():
        group = int(np.searchsorted(starts, number, "right")) - 1
        if last_read != identity or not starts[group] <= place <= number:
            groups = (file.iter_batches(1, [n]) for n in range(group, len(sizes)))
            last_read, place, rows = identity, starts[group], chain.from_iterable(groups)
        found.append(next(islice(rows, number - place, None)))
        place = number + 1
    _CURSORS.at[path.parent.name] = identity, place, rows
    return found
