"""Point cloud files, and the checks that every cloud passes."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.datasets.frame import MAX_POINTS, MAX_REACH_M
from lidar_gate.errors import GateError, named
from lidar_gate.files import read_bytes

XYZI = ("x", "y", "z", "intensity")
UNUSED = "_"
_MAX_FILE_BYTES = 512 << 20

Fields = Mapping[str, Array]


@dataclass(frozen=True)
class CloudFormat:
    columns: tuple[str, ...]
    """As stored. A cloud has x, y, z and intensity first, and leaves out those named `_`."""
    max_intensity: float
    has_outliers: bool = False
    """The scale holds for most points, but a reflector may lie far above it."""

    def read(self, path: Path) -> tuple[Array, int]:
        """The finite points of a file, and how many others it held."""
        kept = [name for name in self.columns if name not in (*XYZI, UNUSED)]
        with named(path, f"not a readable {path.suffix} cloud"), np.errstate(all="ignore"):
            stored = _READERS[path.suffix.lower()](path, self.columns)
            fields = {name.lower(): values.reshape(-1) for name, values in stored.items()}
            if lacking := [name for name in self.columns if name not in (*fields, UNUSED)]:
                raise GateError(f"{path}: no field {lacking[0]}; it has {', '.join(fields)}")
            refuse_too_many(path, len(fields["x"]))
            cloud = np.zeros((len(fields["x"]), len(XYZI) + len(kept)), dtype=np.float32)
            for place, name in enumerate([*XYZI, *kept]):
                cloud[:, place] = fields[name] if name in self.columns else 0
        return self.checked(path, cloud)

    def checked(self, where: object, stored: Array) -> tuple[Array, int]:
        finite = np.isfinite(stored)
        cloud = stored if finite.all() else stored[finite.all(axis=1)]
        if len(cloud) and np.abs(cloud[:, :3]).max() > MAX_REACH_M:
            raise GateError(
                f"{where}: a point lies absurdly far away; the values are not float32 positions "
                f"in {len(self.columns)} columns"
            )
        if len(cloud) and not self._is_on_scale(cloud[:, 3]):
            raise GateError(
                f"{where}: intensity runs from {cloud[:, 3].min():g} to {cloud[:, 3].max():g}, but "
                f"this dataset's scale is 0 to {self.max_intensity:g}; the scale or the column "
                f"count ({len(self.columns)}) is wrong"
            )
        return cloud, len(stored) - len(cloud)

    def _is_on_scale(self, intensity: Array) -> bool:
        high = np.median(intensity) if self.has_outliers else intensity.max()
        # Whole numbers up to 1 may just be a dark scene.
        is_unit_scale = high <= 1 and bool((intensity % 1).any())
        too_low = self.max_intensity > 10 and is_unit_scale
        return bool(intensity.min() >= 0 and high <= self.max_intensity and not too_low)


def refuse_too_many(where: object, points: int) -> None:
    if points > MAX_POINTS:
        raise GateError(f"{where}: {points:,} points is over the limit of {MAX_POINTS:,} a frame")


def _from_bin(path: Path, columns: Sequence[str]) -> Fields:
    data = read_bytes(path, MAX_POINTS * len(columns) * 4)
    if len(data) % (len(columns) * 4):
        raise GateError(
            f"{path}: {len(data):,} bytes is not a whole number of points with {len(columns)} "
            "float32 columns; the file is cut off or has another column count"
        )
    return dict(zip(columns, np.frombuffer(data, "<f4").reshape(-1, len(columns)).T, strict=True))


def _by_name(records: Array) -> Fields:
    return {name: records[name] for name in records.dtype.names or ()}


def _from_npy(path: Path, columns: Sequence[str]) -> Fields:
    # Mapped, so that a header which promises too much costs nothing. Pickles are refused too.
    stored = np.lib.format.open_memmap(path, mode="r")
    if stored.dtype.names:
        return _by_name(stored)
    if stored.ndim != 2 or stored.shape[1] != len(columns):
        raise GateError(f"{path}: its shape is {stored.shape}, not (N, {len(columns)}) columns")
    return dict(zip(columns, stored.T, strict=True))


def _from_pcd(path: Path, _columns: Sequence[str]) -> Fields:
    from pypcd4.pypcd4 import PointCloud

    stored = PointCloud.from_fileobj(
        io.BufferedReader(io.BytesIO(read_bytes(path, _MAX_FILE_BYTES)))
    )
    _refuse_cut_off(path, stored.pc_data.size, stored.metadata.points)
    return _by_name(stored.pc_data)


def _from_ply(path: Path, _columns: Sequence[str]) -> Fields:
    from trimesh.exchange.ply import load_ply

    stored = load_ply(io.BytesIO(read_bytes(path, _MAX_FILE_BYTES)), skip_materials=True)
    vertices = stored["metadata"]["_ply_raw"]["vertex"]
    data = vertices["data"] if vertices["length"] else dict.fromkeys(vertices["properties"], ())
    fields = {name: np.asarray(data[name], dtype=np.float64) for name in vertices["properties"]}
    _refuse_cut_off(path, min(values.size for values in fields.values()), vertices["length"])
    return fields


def _refuse_cut_off(path: Path, points: int, promised: int) -> None:
    if points != promised:
        raise GateError(f"{path}: holds {points:,} points of its header's {promised:,}; cut off?")


_READERS: dict[str, Callable[[Path, Sequence[str]], Fields]] = {
    ".bin": _from_bin,
    ".npy": _from_npy,
    ".pcd": _from_pcd,
    ".ply": _from_ply,
}
SUFFIXES = tuple(_READERS)
