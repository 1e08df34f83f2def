"""The nuScenes reader, on real info files and on sweeps whose answer is known."""

import json
import os
import pickle
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from command import gate
from scipy.spatial.transform import Rotation
from shared_data import NUSCENES, REFERENCE, needs
from test_reference_outputs import reference_weights

from lidar_gate import GateError
from lidar_gate.criteria.scoring.nuscenes import Scorer
from lidar_gate.datasets.frame import Sweeps
from lidar_gate.datasets.nuscenes import NuScenes
from lidar_gate.datasets.nuscenes_sample import CLASSES
from lidar_gate.geometry.boxes import locate_points
from lidar_gate.geometry.matching import ScoredBoxes
from lidar_gate.runner.trial import Trial

CAR = [10.0, 2.0, -1.0, 4.0, 2.0, 1.5, 0.3]
OLD_CAR = [10.0, 2.0, -1.0, 2.0, 4.0, 1.5, -0.3 - np.pi / 2]
# In the sweep's frame the vehicle's own roof, and a post. Since then it has turned left and moved.
SWEEP = [[0.5, 0.5, 0, 9, 31], [3, 0, 1, 200, 5]]
TURN, MOVE = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1.0]]), np.array([0, -2, 0.0])
KEY = [[0, -5, 1, 200, 7], [0.2, 0, 0, 1, 30]]


def old_infos(box, sweeps=2):
    sweep = {
        "data_path": "./data/nuscenes/sweeps/LIDAR_TOP/sweep.bin",
        "timestamp": 9_950_000,
        "sensor2lidar_rotation": TURN,
        "sensor2lidar_translation": MOVE,
    }
    info = {
        "token": "t",
        "lidar_path": "D:\\nuscenes\\samples\\LIDAR_TOP\\key.bin",
        "timestamp": 10_000_000,
        "sweeps": [sweep] * sweeps,
        "gt_boxes": np.array([box, box]),
        "gt_names": np.array(["car", "animal"]),
        "gt_velocity": np.full((2, 2), np.nan),
        "valid_flag": np.array([True, True]),
        "lidar2ego_rotation": [1, 0, 0, 0],
        "lidar2ego_translation": [0, 0, 0],
        "ego2global_rotation": [1, 0, 0, 0],
    }
    return {"infos": [info]}


def new_infos():
    sweep_from_key = np.eye(4)
    sweep_from_key[:3] = np.column_stack([TURN.T, -TURN.T @ MOVE])
    points = {"lidar_path": "x/sweeps/LIDAR_TOP/sweep.bin", "lidar2sensor": sweep_from_key.tolist()}
    info = {
        "token": "t",
        "timestamp": 10.0,
        "ego2global": np.eye(4).tolist(),
        "lidar_points": {"lidar_path": "key.bin", "lidar2ego": np.eye(4).tolist()},
        "lidar_sweeps": [{"timestamp": 9.95, "lidar_points": points}] * 2,
        "instances": [
            {"bbox_3d": CAR, "bbox_label_3d": n, "bbox_3d_isvalid": True} for n in (3, -1)
        ],
    }
    return {"metainfo": {"categories": {"car": 3}}, "data_list": [info]}


def dataset_of(infos, protocol=4):
    for name, points in (("samples/LIDAR_TOP/key.bin", KEY), ("sweeps/LIDAR_TOP/sweep.bin", SWEEP)):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        np.float32(points).tofile(name)
    Path("nuscenes_infos_val.pkl").write_bytes(pickle.dumps(infos, protocol))
    return NuScenes(Path.cwd(), "val")


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize(
    "infos", [old_infos(OLD_CAR), old_infos(CAR), old_infos(OLD_CAR)["infos"], new_infos()]
)
def test_every_layout_gives_the_same_frame(infos, protocol):
    frame = dataset_of(infos, protocol).read("t", Sweeps(1))
    np.testing.assert_allclose(frame.boxes, [CAR], atol=1e-6)
    assert frame.labels.tolist() == [CLASSES.index("car")]
    # The post lands on itself.
    wanted = [[0, -5, 1, 200, 0], [0.2, 0, 0, 1, 0], [0.5, -2.5, 0, 9, 0.05], [0, -5, 1, 200, 0.05]]
    np.testing.assert_allclose(frame.cloud, wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("stored", "sweeps", "points"),
    [
        (10, Sweeps(), 2 + 9 * 2),
        (10, Sweeps(0), 2),
        (10, Sweeps(9, drops_close=True, pads=True), 2 + 9),
        (2, Sweeps(9, drops_close=True, pads=True), 2 + 2),
        (0, Sweeps(9, drops_close=True, pads=True), 2 + 9),
        (0, Sweeps(10), 2),
    ],
)
def test_sweeps_are_merged_as_the_detector_asks(stored, sweeps, points):
    assert len(dataset_of(old_infos(CAR, stored)).read("t", sweeps).cloud) == points


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize(
    ("infos", "words"),
    [
        (MakesAFolder(), "mkdir, and no pickled code is run"),
        ({"infos": [{}]}, "KeyError: 'lidar_path'"),
        (7, "either of mmdet3d's layouts"),
        (old_infos([np.nan, *CAR[1:]]), "not finite"),
        (old_infos([1, *CAR[1:]]) | {"infos": []}, "lists no frames"),
        (old_infos(CAR)["infos"] * 2, "listed more than once"),
    ],
)
def test_a_bad_info_file_is_named_with_its_cause(infos, words):
    with pytest.raises(GateError, match=f"nuscenes_infos_val.pkl.*{re.escape(words)}"):
        dataset_of(infos).read("t")
    assert not Path("made").exists()


def test_each_model_of_a_run_gets_its_own_sweeps():
    dataset_of(old_infos(CAR, 10))
    Path("mine.py").write_text(
        "import torch, lidar_gate\n"
        "class Usual:\n"
        "    classes, points = ['car', 'pedestrian', 'bicycle', 'motorcycle'], 20\n"
        "    def __init__(self, *_): pass\n"
        "    def predict(self, clouds):\n"
        "        assert len(clouds[0]) == self.points\n"
        f"        box = torch.tensor([{CAR}])\n"
        "        return [lidar_gate.Detections(box, torch.ones(1), torch.zeros(1).long())]\n"
        "class Short(Usual):\n"
        "    sweeps, points = 2, 6\n"
    )
    models = "--model", "mine.py:Usual", "--model", "mine.py:Short"
    outcome = gate(
        *models, "--dataset", "nuscenes", "--data-root", ".", "--attack", "LiD", "-m", "clean"
    )
    values = [row["value"] for row in outcome.rows(metric="ap", slice="car")]
    assert values == pytest.approx([1, 1]), outcome.output


@needs(NUSCENES)
def test_real_labels_hold_the_points_that_the_infos_count():
    dataset = NuScenes(NUSCENES, "demo")
    frame = dataset.read(*dataset.scenes())
    (info,) = pickle.loads((NUSCENES / "nuscenes_infos_demo.pkl").read_bytes())["data_list"]
    wanted = [each["num_lidar_pts"] for each in info["instances"] if each["bbox_label_3d"] >= 0]
    counts = locate_points(torch.tensor(frame.cloud[:, :3]), torch.tensor(frame.boxes)).counts
    assert np.abs(counts.numpy() - wanted).sum() <= 0.05 * sum(wanted)
    assert np.bincount(frame.labels)[[0, 5, 9]].tolist() == [8, 30, 22]


@needs(NUSCENES)
def test_real_detections_get_their_official_ap():
    folder = NUSCENES / "mini_val"
    infos = pickle.loads((folder / "nuscenes_infos_val.pkl").read_bytes())["infos"]
    results = json.loads((folder / "results_nusc.json").read_text())["results"]
    Path("samples/LIDAR_TOP").mkdir(parents=True)
    Path("nuscenes_infos_val.pkl").symlink_to(folder / "nuscenes_infos_val.pkl")
    dataset, trials = NuScenes(Path.cwd(), "val"), []
    assert len(set(dataset.scenes().values())) == 2
    for info in infos:
        Path("samples/LIDAR_TOP", Path(info["lidar_path"]).name).touch()
        frame = dataset.read(info["token"], Sweeps(0))
        found = sorted(results[info["token"]], key=lambda each: -each["detection_score"])
        xyz = np.array([each["translation"] for each in found]).reshape(-1, 3)
        turns = [Rotation.from_quat(np.roll(each["rotation"], -1)) for each in found]
        ahead = np.array([turn.apply([1, 0, 0]) for turn in turns]).reshape(-1, 3)
        velocity = np.array([[*each["velocity"], 0] for each in found]).reshape(-1, 3)
        for pose in ("ego2global", "lidar2ego"):
            turn = Rotation.from_quat(np.roll(info[f"{pose}_rotation"], -1)).as_matrix()
            xyz, ahead, velocity = (
                (xyz - info[f"{pose}_translation"]) @ turn,
                ahead @ turn,
                velocity @ turn,
            )
        sizes = np.array([each["size"] for each in found]).reshape(-1, 3)[:, [1, 0, 2]]
        boxes = np.column_stack([xyz, sizes, np.arctan2(ahead[:, 1], ahead[:, 0])])
        scores = np.array([each["detection_score"] for each in found])
        labels = np.array([CLASSES.index(each["detection_name"]) for each in found], dtype=int)
        views = {"clean": ScoredBoxes(boxes, scores, labels)}
        no_points = np.zeros(len(frame.labels))
        trial = Trial(frame.boxes, frame.labels, no_points, no_points, frame.extras, views)
        trials.append(replace(trial, velocities_mps=velocity[:, :2]))

    ours = Scorer(trials, "clean").figures(dict(enumerate(CLASSES)))
    official = json.loads((folder / "metrics_summary.json").read_text())
    assert ours["overall"]["mAP"] == pytest.approx(0.075516, abs=1e-4)
    for name, figures in ours["classes"].items():
        assert figures["AP"] == pytest.approx(official["mean_dist_aps"][name], abs=1e-4)
    errors = {"mATE": "trans_err", "mASE": "scale_err", "mAOE": "orient_err", "mAVE": "vel_err"}
    for name, theirs in errors.items():
        assert ours["overall"][name] == pytest.approx(official["tp_errors"][theirs], abs=1e-3)
    assert "Infos hold no attributes" in " ".join(ours["notes"])


@needs(NUSCENES)
def test_the_real_tables_give_the_frame_of_the_real_infos():
    from_tables, from_infos = (NuScenes(NUSCENES, split) for split in ("mini_train", "demo"))
    ((token, scene),) = from_tables.scenes().items()
    ours, theirs = from_tables.read(token), from_infos.read(token)
    assert (scene, ours.extras["attributes"].tolist()) == ("scene-0061", ["pedestrian.standing"])
    np.testing.assert_array_equal(ours.cloud, theirs.cloud)
    np.testing.assert_allclose(ours.boxes, theirs.boxes[:1], atol=1e-3)
    with pytest.raises(GateError, match=r"no frames of the split val.*demo, mini_train"):
        NuScenes(NUSCENES, "val")


@needs(NUSCENES)
def test_the_demo_is_attacked_on_the_real_frame():
    data = "--dataset", "nuscenes", "--data-root", NUSCENES, "--split", "demo"
    outcome = gate("--model", "centerpoint/demo", *data, "--ignore-classes", "motorcycle")
    assert outcome.code in (0, 1), outcome.output
    assert outcome.row(metric="recall", slice="safety_critical")["count"] >= 10
    assert len(outcome.rows(metric="asr", slice="all")) == 5
    assert "work is missing" not in outcome.output
    assert "NDS" in outcome.output


@needs(NUSCENES, REFERENCE)
def test_a_full_size_model_is_scored_on_the_real_frame():
    torch.save(reference_weights("centerpoint-nuscenes-voxel01"), "weights.pth")
    data = "--dataset", "nuscenes", "--data-root", NUSCENES, "--split", "demo", "--frames", "all"
    outcome = gate("--model", "centerpoint", "--checkpoint", "weights.pth", *data, "-m", "clean")
    (facts,) = outcome.summary["run"]["models"].values()
    assert {"car", "pedestrian", "barrier"} <= set(facts["clean"]["classes"]), outcome.output
    assert "gives no velocities" not in outcome.output
    assert "clean mAP 0.0" in outcome.output, "random weights find next to nothing"
    assert "does not record enough to tell it from centerpoint/nuscenes-voxel0075" in outcome.output
