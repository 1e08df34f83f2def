import re
from contextlib import suppress

import numpy as np
import pytest
import scripted
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from shared_data import KITTI, needs

from lidar_gate import GateError
from lidar_gate.datasets.catalog import choose_frames
from lidar_gate.datasets.kitti import Kitti
from lidar_gate.datasets.simulated.dataset import Simulated
from lidar_gate.datasets.simulated.raycast import HDL_64E, Ground, Solid, scan
from lidar_gate.geometry.boxes import locate_points
from lidar_gate.geometry.iou import iou_matrix

LABELS, CALIBRATION = "training/label_2/000000.txt", "training/calib/000000.txt"
CLOUD, SPLIT = "training/velodyne/000000.bin", "ImageSets/val.txt"


@pytest.fixture
def root(tmp_path):
    return scripted.write_dataset(tmp_path / "kitti", frames=1)


def read(root):
    dataset = Kitti(root, "val")
    (frame_id,) = dataset.scenes()
    return dataset.read(frame_id)


def count_points(frame):
    return locate_points(torch.tensor(frame.cloud[:, :3]), torch.tensor(frame.boxes)).counts.numpy()


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace(" ", "\t") + "  \n\n",
        lambda text: text.lower().rstrip(),
    ],
)
def test_kitti_text_reads_the_same_however_it_is_saved(root, resave):
    for name in (LABELS, CALIBRATION, SPLIT):
        (root / name).write_bytes(resave((root / name).read_text()).encode())
    frame = read(root)
    np.testing.assert_allclose(frame.boxes, [thing.box for thing in scripted.THINGS], atol=1e-6)
    assert count_points(frame).tolist() == [thing.points for thing in scripted.THINGS]


def test_the_official_download_has_no_splits(root):
    (root / SPLIT).unlink()
    with pytest.raises(GateError, match="--split all"):
        read(root)
    assert list(Kitti(root, "all").scenes()) == ["000000"]


def test_points_that_are_not_finite_or_not_in_view_are_dropped(root):
    odd = [[np.nan, 0, 0, 0], [5, 0, np.inf, 0], [-10, 0, 0, 0], [5, 20, 0, 0]]
    np.concatenate([odd, scripted.clean_cloud()], dtype="f4").tofile(root / CLOUD)
    frame = read(root)
    np.testing.assert_array_equal(frame.cloud, scripted.clean_cloud())
    assert frame.dropped_points == 2


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (CLOUD, bytes(20), "20 bytes is not a whole number of points with 4"),
        (CLOUD, np.float32([5, 0, 0, 200]).tobytes(), "scale is 0 to 1"),
        (LABELS, None, "No such file"),
        (LABELS, b"\nCar 0 0 0", "line 2: 4 columns, not 15"),
        (LABELS, b"Bus" + b" 1" * 14, "unknown class 'Bus'"),
        (LABELS, b"Car" + b" 1,5" * 14, "'1,5'"),
        (LABELS, b"Car" + b" nan" * 14, "not finite"),
        (LABELS, b"Car" + b" 0" * 14, "must be above zero"),
        (LABELS, (b"Car" + b" 1" * 14 + b"\n") * 5001, "limit of 5,000 boxes"),
        (LABELS, "Car".encode("utf-16"), "not UTF-8"),
        (CALIBRATION, b"", "no line starts with 'P2:'"),
        (CALIBRATION, b"P2: 1 2", "P2 has 2 values, not 12"),
        (SPLIT, b"0\n000000", "listed more than once"),
        (SPLIT, b"../x", "is not a frame id"),
        (SPLIT, b"", "lists no frames"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_bad_kitti_file_is_named_with_its_cause(root, name, content, words):
    (root / name).unlink()
    if content is not None:
        (root / name).write_bytes(content)
    with pytest.raises(GateError, match=f"{re.escape(name)}.*{re.escape(words)}"):
        read(root)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([LABELS, CALIBRATION]), st.integers(0, 100), st.text("0.-e:n \né", max_size=5)
)
def test_a_garbled_kitti_file_gives_finite_boxes_or_a_named_error(root, name, place, noise):
    text = (root / name).read_text()
    (root / name).write_text(text[:place] + noise + text[place + 1 :])
    with suppress(GateError):
        assert np.isfinite(read(root).boxes).all()
    (root / name).write_text(text)


@needs(KITTI)
def test_real_kitti_labels_line_up_with_their_clouds():
    dataset = Kitti(KITTI, "val")
    frames = {frame_id: dataset.read(frame_id) for frame_id in dataset.scenes()}
    labels = np.concatenate([frame.labels for frame in frames.values()])
    assert np.bincount(labels)[:3].tolist() == [261, 34, 42]
    near = np.concatenate([np.hypot(*frame.boxes.T[:2]) < 50 for frame in frames.values()])
    points = np.concatenate([count_points(frame) for frame in frames.values()])
    assert (points[near] >= 5).mean() > 0.98
    assert len(frames["000008"].cloud) == 17_238
    assert (frames["000142"].cloud[:, 0] > 0).all(), "a full scan is cut to the camera's view"


def test_a_simulated_frame_depends_on_its_id_alone():
    one, again, other = (Simulated(None, "val").read(f"val-0000{n}") for n in (1, 1, 2))
    np.testing.assert_array_equal(one.cloud, again.cloud)
    assert one.cloud.shape != other.cloud.shape
    assert not set(Simulated(None, "val").scenes()) & set(Simulated(None, "train").scenes())


def test_every_class_is_in_every_slice_of_the_standard_frames():
    dataset = Simulated(None, "val")
    frames = [dataset.read(frame_id) for frame_id in choose_frames(dataset.scenes(), 32)]
    labels = np.concatenate([frame.labels for frame in frames])
    distance_m = np.concatenate([np.linalg.norm(frame.boxes[:, :3], axis=1) for frame in frames])
    points = np.concatenate([count_points(frame) for frame in frames])
    for label in range(3):
        assert np.histogram(distance_m[labels == label], [0, 20, 35, 50])[0].min() >= 10
        assert np.histogram(points[labels == label], [1, 20, 100, np.inf])[0].min() >= 10
    for boxes in (torch.tensor(frame.boxes) for frame in frames):
        assert not iou_matrix(boxes, boxes).triu(1).any()


def test_a_wall_is_hit_where_it_stands_and_hides_what_is_behind():
    wall, ball = Solid(10.5, 0, 0, 1, 4, 8), Solid(20, 0, 0, 2, 2, 2, squareness=1)
    seen_ball = ball._replace(y_m=10)
    ground = Ground(-1.73, 0, 0, 0)
    x, y, z, _ = scan(HDL_64E, ground, [wall, ball, seen_ball], np.random.default_rng(0)).T
    ahead = (np.abs(y / x) < 0.19) & (z > -1.6)
    assert x[ahead].mean() == pytest.approx(10, abs=0.005)
    assert 0.005 < x[ahead].std() < 0.03
    assert x[np.abs(y / x) < 0.19].max() < 10.5
    radius_m = np.sqrt((x - 20) ** 2 + (y - 10) ** 2 + z**2)
    assert radius_m[(y > 5) & (z > -1.2)].mean() == pytest.approx(1, abs=0.01)
