"""Waymo: its own metric fixtures, its real files, and range images worked out on paper."""

import re
import struct
from collections import defaultdict
from pathlib import Path

import layouts
import numpy as np
import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from scipy.spatial.transform import Rotation
from shared_data import WAYMO, needs
from test_layouts import scenes

from lidar_gate import GateError
from lidar_gate.criteria.scoring.waymo import Scorer
from lidar_gate.datasets import waymo_frame
from lidar_gate.datasets.frame import Sweeps
from lidar_gate.datasets.range_images import Laser, Motion, to_points
from lidar_gate.datasets.waymo import open_waymo
from lidar_gate.datasets.waymo_parquet import vehicle_pose
from lidar_gate.geometry.matching import ScoredBoxes
from lidar_gate.runner.trial import Trial

LABEL_OF_TYPE = {1: 0, 2: 1, 3: 3, 4: 2}


def fields(message):
    return [
        (field.field_number, field.data) for field in UnknownFieldSet(Empty.FromString(message))
    ]


def objects_by_frame(path):
    """Rows of the box, class, score, points and level. The numbers are those of Waymo's protos."""
    frames = defaultdict(list)
    for _, message in fields(path.read_bytes()):
        outer = dict(fields(message))
        label = dict(fields(outer[1]))
        box = [
            struct.unpack("d", struct.pack("Q", dict(fields(label[1])).get(n, 0)))[0]
            for n in (1, 2, 3, 5, 4, 6, 7)
        ]
        (score,) = struct.unpack("f", struct.pack("I", outer.get(2, 0)))
        row = [*box, LABEL_OF_TYPE[label[3]], score, label.get(7, 0), label.get(5, 0)]
        frames[outer[4], outer[5]].append(row)
    return defaultdict(
        lambda: np.zeros((0, 11)), {key: np.array(rows) for key, rows in frames.items()}
    )


@needs(WAYMO)
def test_the_metric_fixtures_give_the_official_figures():
    truths, guesses = (
        objects_by_frame(WAYMO / f"metrics/fake_{n}.bin") for n in ("ground_truths", "predictions")
    )
    trials = []
    for key in {*truths, *guesses}:
        truth, found = truths[key], guesses[key][(-guesses[key][:, 8]).argsort()]
        frame = waymo_frame.frame(
            "", (None, 0), truth[:, :7], truth[:, 7].astype(int), *truth.T[9:]
        )
        views = {"clean": ScoredBoxes(found[:, :7], found[:, 8], found[:, 7].astype(int))}
        trials.append(Trial(frame.boxes, frame.labels, None, None, frame.extras, views))
    ours = Scorer(trials, "clean").figures(dict(enumerate(waymo_frame.CLASSES)))["classes"]

    ranges = {"": "", "[0, 30)_": " 0-30 m", "[30, 50)_": " 30-50 m", "[50, +inf)_": " 50+ m"}
    pattern = r"TYPE_([A-Z]+)_(\[.*\)_|)LEVEL_(\d): \[mAP (.*)\] \[mAPH (.*)\]"
    lines = re.findall(pattern, (WAYMO / "metrics/expected_recomputed.txt").read_text())
    assert len(lines) == 32
    for kind, span, level, *wanted in lines:
        figures = ours.get(kind.replace("VEHICLE", "CAR").title(), {})
        found = [figures.get(f"{name} L{level}{ranges[span]}", 0) for name in ("AP", "APH")]
        assert found == pytest.approx(list(map(float, wanted)), abs=1e-4), (kind, span, level)


@needs(WAYMO)
def test_mmdet3ds_real_files_are_read():
    dataset = open_waymo(WAYMO, "val")
    assert dataset.scenes() == {"1000000": "1000"}
    frame = dataset.read("1000000")
    assert (frame.cloud.shape, frame.cloud[:, 3].max()) == ((800, 5), 27.125)
    # Its floor is the road, on which the vehicle's frame has its origin.
    assert frame.boxes[0, 2] - frame.boxes[0, 5] / 2 == pytest.approx(0, abs=0.2)
    with pytest.raises(GateError, match="asks for 2 sweeps"):
        dataset.read("1000000", Sweeps(2))


@needs(WAYMO)
def test_a_real_pose_is_read_row_by_row():
    (path,) = WAYMO.glob("v2/vehicle_pose/*.parquet")
    first = vehicle_pose(path, 1552440195362591)
    assert first[2, 2] > 0.99
    assert np.abs(first[:3, 3]).min() > 100


def test_a_range_image_on_paper():
    """Two rows, 45° up and level. The columns look back left, front left, and so on round."""
    image = np.full((2, 4, 4), -1.0)
    image[0, 1], image[1, 3], image[1, 0] = (2, 0.3, 0.1, -1), (2**0.5, 9, 0, -1), (5, 0, 0, 1)
    wanted = np.array([[2, 1, 2 + 2**0.5, 0.3, 0.1], [0, -1, 2, 9, 0]])
    # However the laser is turned on the roof, its image starts straight behind the vehicle.
    mount = layouts.matrix(Rotation.from_euler("z", 2.5), [1, 0, 2])
    listed = Laser(mount, np.array([0, np.pi / 4]), (0, 0))
    for laser in (listed, Laser(mount, None, (-np.pi / 8, 3 * np.pi / 8))):
        np.testing.assert_allclose(to_points(image, laser, None), wanted, atol=1e-6)

    # Rolled and then yawed by 90°, so that x, y, z become y, z, x; and 3 m farther on.
    poses = np.tile([np.pi / 2, 0, np.pi / 2, 13, 0, 0], (2, 4, 1))
    motion = Motion(poses, layouts.matrix(Rotation.identity(), [10, 0, 0]))
    moved = to_points(image, listed, motion)[:, :3]
    np.testing.assert_allclose(moved, np.add(wanted[:, [2, 0, 1]], [3, 0, 0]), atol=1e-6)


def test_v2_levels_order_and_a_missing_component():
    layouts.waymo_v2(Path(), scenes(4))
    dataset = open_waymo(Path(), "val")
    ids = list(dataset.scenes())
    for number in (0, 1, 3, 3, 2):
        frame = dataset.read(ids[number])
        assert len(frame.cloud) == len(scenes(4)[number].cloud)
        assert (frame.extras["level"] == np.where(frame.labels, 2, 1)).all()
    Path("validation/lidar_pose/123_4_5.parquet").unlink()
    with pytest.raises(GateError, match=r"lidar_pose/123_4_5\.parquet: no such file"):
        dataset.read(ids[0])
