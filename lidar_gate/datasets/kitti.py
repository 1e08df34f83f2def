"""KITTI's object benchmark in its official layout. Images are not needed."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.datasets.clouds import read_bin
from lidar_gate.datasets.frame import MAX_BOXES, USUAL_SWEEPS, Frame, Sweeps
from lidar_gate.errors import GateError
from lidar_gate.files import read_text

CLASSES = ("Car", "Pedestrian", "Cyclist", "Van", "Truck", "Person_sitting", "Tram", "Misc")
# KITTI's images differ by a few pixels from day to day. This is the largest on each axis.
IMAGE_SIZE_PX = (1242, 376)
MODERATE_MIN_HEIGHT_PX = 25

_LABEL_OF = {name.lower(): label for label, name in enumerate(CLASSES)}
_MATRIX_SHAPES = {"P2": (3, 4), "R0_rect": (3, 3), "Tr_velo_to_cam": (3, 4)}


class Kitti:
    def __init__(self, root: Path | None, split: str) -> None:
        if root is None:
            raise GateError("--dataset kitti needs --data-root")
        self._folder = root / "training"
        if not self._folder.is_dir():
            raise GateError(f"{root}: no folder training/, so this is not KITTI's layout")
        self._split_file = root / "ImageSets" / f"{split}.txt"

    def scenes(self) -> Mapping[str, str]:
        if not self._split_file.is_file():
            # The official download comes without splits.
            labelled = sorted(file.stem for file in self._folder.glob("label_2/[0-9]*.txt"))
            if self._split_file.stem == "all" and labelled:
                return {frame_id: frame_id for frame_id in labelled}
            raise GateError(
                f"{self._split_file}: no such file. It lists the split's frame ids, one a line; "
                "--split all takes every labelled frame instead"
            )
        frame_ids = []
        for where, line in _lines(self._split_file):
            if not line.isdecimal():
                raise GateError(f"{where}: {line[:40]!r} is not a frame id such as 000008")
            frame_ids.append(line.zfill(6))
        if repeated := [name for name, times in Counter(frame_ids).items() if times > 1]:
            raise GateError(f"{self._split_file}: frame {repeated[0]} is listed more than once")
        if not frame_ids:
            raise GateError(f"{self._split_file}: lists no frames")
        # The layout does not say which drive a frame comes from.
        return {frame_id: frame_id for frame_id in frame_ids}

    def read(self, frame_id: str, sweeps: Sweeps = USUAL_SWEEPS) -> Frame:
        image_from_lidar, camera_from_lidar = _read_calibration(
            self._folder / "calib" / f"{frame_id}.txt"
        )
        labels, fields = _read_labels(self._folder / "label_2" / f"{frame_id}.txt")
        cloud, dropped = read_bin(self._folder / "velodyne" / f"{frame_id}.bin", 4, 1.0)

        truncation, occlusion, _, _, top_px, _, bottom_px, height, width, length = fields.T[:10]
        x, y, floor = _transform(np.linalg.inv(camera_from_lidar)[:3], fields[:, 10:13]).T
        yaw = -fields[:, 13] - np.pi / 2
        boxes = np.stack([x, y, floor + height / 2, length, width, height, yaw], axis=1)
        tall = bottom_px - top_px > MODERATE_MIN_HEIGHT_PX
        moderate = tall & (occlusion <= 1) & (truncation <= 0.3)

        # Only what the camera saw is labelled: a true car elsewhere would count as a false one.
        pixels, depth_m = project(image_from_lidar, cloud[:, :3])
        in_view = (depth_m > 0) & ((pixels >= 0) & (pixels < IMAGE_SIZE_PX)).all(axis=1)
        extras = {
            "moderate": moderate,
            "image_from_lidar": image_from_lidar,
            "camera_from_lidar": camera_from_lidar,
        }
        return Frame(cloud[in_view], boxes.astype(np.float32), labels, extras, dropped)


def project(image_from_lidar: Array, xyz_m: Array) -> tuple[Array, Array]:
    """The pixels of `(..., 3)` points in the left colour image, and their depths."""
    scaled = _transform(image_from_lidar, xyz_m)
    with np.errstate(divide="ignore", invalid="ignore"):
        return scaled[..., :2] / scaled[..., 2:], scaled[..., 2]


def level_with_camera(boxes: Array, camera_from_lidar: Array) -> Array:
    """The boxes on the camera's forward, left and up axes, where the labels were drawn upright."""
    lift_m = boxes[:, 5:6] / 2 * [0, 0, 1]
    right, down, forward = _transform(camera_from_lidar[:3], boxes[:, :3] - lift_m).T
    return np.column_stack([np.stack([forward, -right, -down], axis=1) + lift_m, boxes[:, 3:]])


def _transform(matrix: Array, xyz_m: Array) -> Array:
    return xyz_m @ matrix[:, :3].T + matrix[:, 3]


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if line.strip():
            yield f"{path}, line {number}", line.strip()


def _numbers(where: str, words: Sequence[str]) -> Array:
    try:
        values = np.array([float(word) for word in words])
    except ValueError as error:
        raise GateError(f"{where}: {error}") from None
    if not (np.abs(values) < 1e9).all():
        raise GateError(f"{where}: a value is not finite, or too large")
    return values


def _read_calibration(path: Path) -> tuple[Array, Array]:
    """`image_from_lidar` (3 x 4) and `camera_from_lidar` (4 x 4)."""
    rows = {line.split(":")[0].strip().lower(): (where, line) for where, line in _lines(path)}
    matrices = []
    for name, (height, width) in _MATRIX_SHAPES.items():
        if name.lower() not in rows:
            raise GateError(f"{path}: no line starts with '{name}:'")
        where, line = rows[name.lower()]
        values = _numbers(where, line.partition(":")[2].split())
        if len(values) != height * width:
            raise GateError(f"{where}: {name} has {len(values)} values, not {height * width}")
        matrix = np.eye(4)
        matrix[:height, :width] = values.reshape(height, width)
        if abs(np.linalg.det(matrix)) < 1e-6:
            raise GateError(f"{where}: {name} cannot be inverted")
        matrices.append(matrix)
    projection, rectification, unrectified_from_lidar = matrices
    camera_from_lidar = rectification @ unrectified_from_lidar
    return (projection @ camera_from_lidar)[:3], camera_from_lidar


def _read_labels(path: Path) -> tuple[Array, Array]:
    """Each object's class, and its 14 numbers."""
    labels: list[int] = []
    rows = []
    for where, line in _lines(path):
        name, *words = line.split()
        if len(words) not in (14, 15):
            raise GateError(f"{where}: {len(words) + 1} columns, not 15 (or 16, with a score)")
        if name.lower() == "dontcare":
            continue
        if name.lower() not in _LABEL_OF:
            raise GateError(f"{where}: unknown class {name!r}; KITTI has {', '.join(CLASSES)}")
        if len(labels) == MAX_BOXES:
            raise GateError(f"{path}: more than the limit of {MAX_BOXES:,} boxes")
        values = _numbers(where, words[:14])
        if (values[7:10] <= 0).any():
            raise GateError(f"{where}: the box's height, width and length must be above zero")
        labels.append(_LABEL_OF[name.lower()])
        rows.append(values)
    return np.array(labels, dtype=np.int64), np.array(rows).reshape(-1, 14)
