"""nuScenes' raw tables. The large ones hold gigabytes, so only the rows in use become objects."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.datasets.infos import labels_of
from lidar_gate.datasets.nuscenes_sample import CLASSES, Sample, Scan
from lidar_gate.datasets.nuscenes_splits import is_in_split
from lidar_gate.datasets.poses import pose, rigid, rotation, transform
from lidar_gate.errors import named
from lidar_gate.files import read_bytes

MAX_TABLE_BYTES = 4 << 30
_MAX_SWEEPS = 40
_MAX_VELOCITY_GAP_S = 1.5
_BIKE_RACK = "static_object.bicycle_rack"
_PEDESTRIANS = ("adult", "child", "construction_worker", "police_officer")
_CLASS_OF_CATEGORY = {
    **{f"vehicle.{name}": name for name in ("car", "truck", "trailer", "motorcycle", "bicycle")},
    **dict.fromkeys(["vehicle.bus.bendy", "vehicle.bus.rigid"], "bus"),
    **{f"human.pedestrian.{kind}": "pedestrian" for kind in _PEDESTRIANS},
    "vehicle.construction": "construction_vehicle",
    "movable_object.trafficcone": "traffic_cone",
    "movable_object.barrier": "barrier",
}

Xyz = tuple[float, float, float]


class _Row(msgspec.Struct, gc=False):
    token: str


class _Named(_Row):
    name: str


class _Sensor(_Row):
    channel: str


class _Instance(_Row):
    category_token: str


class _Sample(_Row):
    scene_token: str
    timestamp: int


class _Pose(_Row):
    translation: Xyz
    rotation: tuple[float, float, float, float]

    @property
    def matrix(self) -> Array:
        return pose(rotation(self.rotation), self.translation)


class _Mount(_Pose):
    sensor_token: str


class _Scan(_Row):
    sample_token: str
    ego_pose_token: str
    calibrated_sensor_token: str
    timestamp: int
    is_key_frame: bool
    filename: str
    prev: str


class _Annotation(_Pose):
    sample_token: str
    instance_token: str
    attribute_tokens: list[str]
    size: Xyz
    """Width, length, height."""
    prev: str
    next: str
    num_lidar_pts: int
    num_radar_pts: int


_R = TypeVar("_R", bound=_Row)


class Tables:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._samples = self._table("sample", _Sample)
        self._scenes = self._table("scene", _Named)

    def scenes(self, split: str) -> dict[str, str]:
        with named(self.folder, "a sample names no scene"):
            in_order = sorted(self._samples.values(), key=lambda row: row.timestamp)
            names = {row.token: self._scenes[row.scene_token].name for row in in_order}
        return {k: name for k, name in names.items() if is_in_split(name, self.folder.name, split)}

    def samples(self, tokens: Collection[str]) -> dict[str, Sample]:
        with named(self.folder, "the tables do not fit together"), np.errstate(all="ignore"):
            # Velocities come from the labels of the neighbouring samples.
            scenes = {self._samples[token].scene_token for token in tokens}
            nearby = {row.token for row in self._samples.values() if row.scene_token in scenes}
            sensors, mounts = (
                self._table("sensor", _Sensor),
                self._table("calibrated_sensor", _Mount),
            )
            on_top = {
                k for k, m in mounts.items() if sensors[m.sensor_token].channel == "LIDAR_TOP"
            }
            scans = self._table("sample_data", _Scan, "calibrated_sensor_token", on_top)
            keys = {scan.sample_token: scan for scan in scans.values() if scan.is_key_frame}
            histories = {token: list(_history(keys[token], scans)) for token in tokens}
            in_use = {scan.ego_pose_token: scan for each in histories.values() for scan in each}
            egos = self._table("ego_pose", _Pose, "token", in_use)
            mount_poses = {token: mounts[token].matrix for token in on_top}
            labels = _Labels(
                self, self._table("sample_annotation", _Annotation, "sample_token", nearby)
            )

            def sample(token: str) -> Sample:
                map_from_scans = [
                    egos[scan.ego_pose_token].matrix @ mount_poses[scan.calibrated_sensor_token]
                    for scan in histories[token]
                ]
                key_from_map = np.linalg.inv(rigid(map_from_scans[0]))
                merged = [
                    Scan(scan.filename, scan.timestamp / 1e6, key_from_map @ map_from_scan)
                    for scan, map_from_scan in zip(histories[token], map_from_scans, strict=True)
                ]
                level_from_map = pose(
                    np.eye(3), -np.array(egos[keys[token].ego_pose_token].translation)
                )
                return labels.sample(token, merged, key_from_map, level_from_map)

            return {token: sample(token) for token in tokens}

    def time_s(self, sample_token: str) -> float:
        return self._samples[sample_token].timestamp / 1e6

    def names(self, table: str) -> dict[str, str]:
        return {token: row.name for token, row in self._table(table, _Named).items()}

    def categories(self) -> dict[str, str]:
        """By instance."""
        names = self.names("category")
        return {
            k: names[row.category_token] for k, row in self._table("instance", _Instance).items()
        }

    def _table(
        self, name: str, kind: type[_R], key: str = "", wanted: Collection[str] = ()
    ) -> dict[str, _R]:
        """Rows by token: all of them, or those whose `key` is wanted."""
        path = self.folder / f"{name}.json"
        data = read_bytes(path, MAX_TABLE_BYTES)
        with named(path, "not a nuScenes table"):
            raws: Iterable[Any] = msgspec.json.decode(data, type=list[msgspec.Raw])
            if key:
                peek = msgspec.json.Decoder(msgspec.defstruct("Key", [(key, str)], gc=False)).decode
                raws = (raw for raw in raws if getattr(peek(raw), key) in wanted)
            return {row.token: row for row in map(msgspec.json.Decoder(kind).decode, raws)}


def _history(scan: _Scan, scans: Mapping[str, _Scan]) -> Iterator[_Scan]:
    for _ in range(1 + _MAX_SWEEPS):
        yield scan
        if not scan.prev:
            return
        scan = scans[scan.prev]


class _Labels:
    def __init__(self, tables: Tables, annotations: Mapping[str, _Annotation]) -> None:
        self._tables, self._annotations = tables, annotations
        self._categories, self._attributes = tables.categories(), tables.names("attribute")
        self._by_sample = defaultdict(list)
        for row in annotations.values():
            self._by_sample[row.sample_token].append(row)

    def sample(
        self, token: str, scans: list[Scan], key_from_map: Array, level_from_map: Array
    ) -> Sample:
        rows = self._by_sample[token]
        categories = [self._categories[row.instance_token] for row in rows]
        racks = [row for row, name in zip(rows, categories, strict=True) if name == _BIKE_RACK]
        velocities_mps = np.array(list(map(self._velocity_mps, rows))).reshape(-1, 3) * [1, 1, 0]
        attributes = ["".join(self._attributes[k] for k in r.attribute_tokens[:1]) for r in rows]
        return Sample(
            scans=scans,
            boxes=_boxes(rows, key_from_map),
            labels=labels_of([_CLASS_OF_CATEGORY.get(name, "") for name in categories], CLASSES),
            has_returns=np.array([row.num_lidar_pts + row.num_radar_pts > 0 for row in rows], bool),
            velocities_mps=velocities_mps @ key_from_map[:2, :3].T,
            level_from_lidar=(level_from_map @ np.linalg.inv(key_from_map))[:3],
            attributes=np.array(attributes, str),
            level_bike_racks=_boxes(racks, level_from_map),
        )

    def _velocity_mps(self, row: _Annotation) -> Array:
        """Between the labels before and after, or this one where either is lacking."""
        first, last = (self._annotations.get(token, row) for token in (row.prev, row.next))
        gap_s = self._tables.time_s(last.sample_token) - self._tables.time_s(first.sample_token)
        steps = (first is not row) + (last is not row)
        if not 0 < gap_s <= steps * _MAX_VELOCITY_GAP_S:
            return np.full(3, np.nan)
        return np.subtract(last.translation, first.translation) / gap_s


def _boxes(rows: list[_Annotation], frame_from_map: Array) -> Array:
    table = np.array([(*r.translation, *r.size, *r.rotation) for r in rows]).reshape(-1, 10)
    w, x, y, z = table[:, 6:].T
    forward = np.column_stack(
        [w * w + x * x - y * y - z * z, 2 * (x * y + w * z), 2 * (x * z - w * y)]
    )
    along_x, along_y = frame_from_map[:2, :3] @ forward.T
    centres_m = transform(frame_from_map, table[:, :3])
    return np.column_stack([centres_m, table[:, [4, 3, 5]], np.arctan2(along_y, along_x)])
