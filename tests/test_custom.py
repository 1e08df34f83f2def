"""A user's own recordings, `lidar-gate inspect`, and labels that do not line up."""

import re
from dataclasses import replace
from pathlib import Path

import layouts
import numpy as np
import pytest
from command import gate, run
from shared_data import KITTI, NUSCENES, needs
from test_layouts import scenes

from lidar_gate import GateError
from lidar_gate.datasets.catalog import DATASETS
from lidar_gate.datasets.clouds import XYZI, CloudFormat
from lidar_gate.datasets.custom import Custom, Description
from lidar_gate.datasets.survey import survey

CLOUD = np.float32([[1, 2, 3, 0.5], [4, 5, 6, 0.25]])
LINE = "1 2 3 4 2 1 0.5 Car"


def dataset(labels=LINE, ids=("a",), **table):
    for frame_id in ids:
        layouts.cloud_file(Path("points", frame_id), CLOUD, "bin")
        layouts.write(Path(f"labels/{frame_id}.txt"), labels)
    return Custom(Description(**table), Path(), "all")


@pytest.mark.parametrize(
    "labels",
    [
        LINE,
        f"\ufeff{LINE}\r\n\r\n",
        f"\n {LINE.upper()}".replace(" ", "\t"),
        f"{LINE} 0.9",
        "1 2 3 4 2 1 0.5 0.9 Car",
    ],
)
def test_labels_read_the_same_however_they_are_saved(labels):
    frame = dataset(labels).read("a")
    assert (frame.boxes.tolist(), frame.labels.tolist()) == ([[1, 2, 3.5, 4, 2, 1, 0.5]], [0])


def test_the_table_declares_columns_scale_classes_and_height():
    columns = ["_", "time", "X", "y", "z", "intensity"]
    table = {"max_intensity": 255, "box_z": "centre", "other_classes": ["Road sign"]}
    reader = dataset("1 2 3 4 2 1 0.5 road sign", columns=columns, **table)
    np.float32([[np.nan, 0.1, 1, 2, 3, 200], [0, 0, np.inf, 0, 0, 0]]).tofile("points/a.bin")
    frame = reader.read("a")
    np.testing.assert_allclose(frame.cloud, [[1, 2, 3, 200, 0.1]])
    assert (frame.boxes[0, 2], frame.labels[0], frame.dropped_points) == (3, 3, 1)


@pytest.mark.parametrize(
    ("table", "wanted"),
    [
        ({}, ["a_9", "a_10", "b_1"]),
        ({"sequence_pattern": "(.*)_"}, ["a", "a", "b"]),
        ({"sequence_starts": ["a_10", "a_9"]}, ["a_9", "a_10", "a_10"]),
    ],
)
def test_frames_form_the_declared_sequences(table, wanted):
    assert list(dataset(ids=["b_1", "a_10", "a_9"], **table).scenes().values()) == wanted


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ("1 2 3 4 2 1 0.5", "line 1: not `x y z"),
        ("1 2 3 4 2 1 0.5 Bus", "'Bus' is not among Car, Pedestrian, Cyclist"),
        ("1 2 3 4 2 1 90 Car", "not in radians"),
        ("1 2 3 4 0 1 0 Car", "must be above zero"),
        (f"{LINE}\n" * 5001, "limit of 5,000 boxes"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_labels_are_named_with_their_cause(labels, words):
    with pytest.raises(GateError, match=f"a.txt.*{re.escape(words)}"):
        dataset(labels).read("a")


def test_no_frame_is_left_out_for_lack_of_labels():
    dataset(ids=["a", "b"])
    Path("labels/b.txt").unlink()
    with pytest.raises(GateError, match=r"labels/b\.txt: no such file"):
        dataset().read("b")


@pytest.mark.parametrize("layout", ["bin", "npy", "pcd", "pcd-text", "ply", "ply-text"])
@pytest.mark.filterwarnings("ignore")
def test_clouds_that_are_empty_small_odd_or_cut_off(layout):
    def read(cloud, cut=0):
        path = layouts.cloud_file("cloud", np.float32(cloud).reshape(-1, 4), layout)
        path.write_bytes(path.read_bytes()[: -cut or None])
        return CloudFormat(XYZI, 1).read(path)

    assert read([])[0].shape == (0, 4)
    np.testing.assert_array_equal(read(CLOUD[:1])[0], CLOUD[:1])
    cloud, dropped = read([[np.nan, 0, 0, 0], *CLOUD, [0, np.inf, 0, 0]])
    assert (cloud.tolist(), dropped) == (CLOUD.tolist(), 2)
    last_line = len("4.0 5.0 6.0 0.25\n")
    for cut in (9, last_line) if layout == "bin" else (9, 16, last_line):
        with pytest.raises(GateError, match=f"cloud.{layout[:3]}: "):
            read(CLOUD, cut)


@pytest.mark.parametrize(
    ("stored", "columns", "scale", "words"),
    [
        (np.zeros(68_952), 5, 255, "275,808 bytes is not a whole number of points with 5"),
        (CLOUD * 255, 4, 1, "63.75 to 127.5, but this dataset's scale is 0 to 1"),
        (CLOUD, 4, 255, "0.25 to 0.5, but this dataset's scale is 0 to 255"),
        (np.tile([-7, 3, -1, 0.5, 0], 4), 4, 1, "or the column count (4) is wrong"),
    ],
)
def test_a_wrong_column_count_or_scale_is_named(stored, columns, scale, words):
    np.float32(stored).tofile("cloud.bin")
    with pytest.raises(GateError, match=f"cloud.bin.*{re.escape(words)}"):
        CloudFormat((*XYZI, "time")[:columns], scale).read(Path("cloud.bin"))


def test_too_large_a_cloud_is_refused_before_it_is_read():
    with Path("cloud.bin").open("wb") as file:
        file.truncate(16 << 30)
    np.lib.format.open_memmap("cloud.npy", "w+", np.float32, (5_000_001, 4))
    for name in ("cloud.bin", "cloud.npy"):
        with pytest.raises(GateError, match=f"{name}.*limit"):
            CloudFormat(XYZI, 1).read(Path(name))


def test_an_empty_frame_counts_its_labels_as_missed():
    frames = [replace(frame, cloud=frame.cloud[:0]) for frame in scenes()]
    layouts.kitti(Path("data"), frames, "text")
    outcome = gate("--model", "pointpillars/demo", "--dataset", "kitti", "--data-root", "data")
    assert outcome.code == 1, outcome.output
    assert outcome.row(metric="ap", slice="car")["value"] == 0
    assert "work is missing" not in outcome.output


MISTAKES = {
    "too low": lambda b: b - b[:, 5:6] / 2 * np.eye(7)[2],
    "too high": lambda b: b + b[:, 5:6] / 2 * np.eye(7)[2],
    "hold a point": lambda b: b[:, [1, 0, 2, 3, 4, 5, 6]],
    "swapped": lambda b: b[:, [0, 1, 2, 4, 3, 5, 6]],
    "the other way": lambda b: b * [1, 1, 1, 1, 1, 1, -1],
}


class Mistaken:
    def __init__(self, reader, mistake):
        self.reader, self.mistake = reader, mistake

    def read(self, *args):
        frame = self.reader.read(*args)
        return replace(frame, boxes=np.float32(self.mistake(frame.boxes)))


@pytest.mark.parametrize("name", ["simulated", pytest.param("kitti", marks=needs(KITTI))])
def test_each_common_mistake_is_told_from_sound_labels(name):
    reader = DATASETS[name].open(KITTI, "val")
    frames = dict(list(reader.scenes().items())[:64])
    for part in (slice(None), *(slice(n, n + 2) for n in range(0, 64, 2))):
        survey(reader, dict(list(frames.items())[part])).refuse_misalignment(0.5)
    for words, mistake in MISTAKES.items():
        with pytest.raises(GateError, match=words):
            survey(Mistaken(reader, mistake), frames).refuse_misalignment(0.5)


def test_labels_that_do_not_line_up_stop_the_run_and_are_drawn():
    layouts.custom(
        Path("data"), [replace(f, boxes=MISTAKES["too high"](f.boxes)) for f in scenes()]
    )
    data = "--dataset", "custom", "--data-root", "data"
    stopped, inspected = (
        gate("--model", "pointpillars/demo", *data),
        run("lidar-gate", "inspect", *data),
    )
    assert (stopped.code, inspected.code) == (4, 4)
    assert "box_z in [dataset]" in stopped.output
    assert Path("reports/inspect.png").read_bytes().startswith(b"\x89PNG")
    Path("robustness.toml").write_text('[dataset]\nbox_z = "centre"')
    assert run("lidar-gate", "inspect", *data).code == 0


@needs(KITTI, NUSCENES)
def test_inspect_counts_the_real_objects():
    outcome = run("lidar-gate", "inspect", "--dataset", "kitti", "--data-root", KITTI)
    assert "64 of 64 frames" in outcome.output
    assert re.search(
        r"\nCar +car +261 .*\nPedestrian +safety_critical +34 +18 +13 +2 ", outcome.output
    )
    data = "--dataset", "nuscenes", "--data-root", NUSCENES, "--split", "demo"
    outcome = run("lidar-gate", "inspect", *data)
    assert (outcome.code, "34,688" in outcome.output) == (0, True), outcome.output
