"""The raw tables and every nuScenes score, against the devkit. `make test-mmdet3d` runs these."""

import json
from pathlib import Path

import layouts
import numpy as np
import pytest
from test_layouts import scenes

from lidar_gate.criteria.scoring.nuscenes import Scorer
from lidar_gate.datasets import nuscenes_splits
from lidar_gate.datasets.frame import Frame, Sweeps
from lidar_gate.datasets.nuscenes import NuScenes
from lidar_gate.datasets.nuscenes_sample import CLASSES
from lidar_gate.geometry.matching import ScoredBoxes
from lidar_gate.runner.trial import Trial

devkit = pytest.importorskip("nuscenes", reason="needs the environment of `make test-mmdet3d`")
pytestmark = pytest.mark.filterwarnings("ignore")

CATEGORIES = (
    *(f"vehicle.{name}" for name in ("car", "truck", "bus.rigid", "trailer", "construction")),
    *("human.pedestrian.child", "vehicle.motorcycle", "vehicle.bicycle"),
    *(
        "movable_object.trafficcone",
        "movable_object.barrier",
        "static_object.bicycle_rack",
        "animal",
    ),
)
RACK = CATEGORIES.index("static_object.bicycle_rack")


def test_the_splits_are_the_official_ones():
    from nuscenes.utils import splits

    assert (set(splits.val), set(splits.mini_val)) == (
        nuscenes_splits.VAL,
        nuscenes_splits.MINI_VAL,
    )


def test_sweeps_land_where_the_devkit_puts_them():
    from nuscenes.utils.data_classes import LidarPointCloud

    layouts.nuscenes_tables(Path(), scenes(), sweeps=4)
    theirs, ours = devkit.NuScenes("v1.0-mini", ".", verbose=False), NuScenes(Path(), "mini_val")
    for sample in theirs.sample:
        cloud, lags_s = LidarPointCloud.from_file_multisweep(
            theirs, sample, "LIDAR_TOP", "LIDAR_TOP", 10
        )
        frame = ours.read(sample["token"], Sweeps(9, drops_close=True))
        np.testing.assert_allclose(frame.cloud, np.vstack([cloud.points, lags_s]).T, atol=1e-4)
        boxes = theirs.get_sample_data(sample["data"]["LIDAR_TOP"])[1]
        np.testing.assert_allclose(frame.boxes[:, :3], [box.center for box in boxes], atol=1e-4)


def attributes_of(category):
    """When still, then when moving."""
    if "cycle" in category:
        return ["cycle.without_rider", "cycle.with_rider"]
    if "pedestrian" in category:
        return ["pedestrian.standing", "pedestrian.moving"]
    still = "vehicle.stopped" if "bus" in category else "vehicle.parked"
    return [still, "vehicle.moving"] if "vehicle" in category else ["", ""]


def random_frames(rng, count):
    labels = rng.integers(len(CATEGORIES), size=70)
    start = rng.uniform([-45, -45, -1, 0.5, 0.5, 1, -4], [45, 45, 0, 5, 2, 2, 4], (70, 7))
    start[labels == RACK, 3:6] = 25, 15, 5
    drift = rng.normal(0, [0.5, 0.5, 0, 0, 0, 0, 0.1], (70, 7))
    kept = rng.integers(30, 70, count)
    return [
        Frame(np.zeros((0, 4)), (start + n * drift)[:k], labels[:k]) for n, k in enumerate(kept)
    ]


@pytest.mark.parametrize("seed", range(4))
def test_random_cases_get_the_devkits_scores(seed):
    from nuscenes.eval.detection.config import config_factory
    from nuscenes.eval.detection.evaluate import DetectionEval

    rng = np.random.default_rng(seed)

    def some_attribute(category):
        return [name] if (name := rng.choice([*attributes_of(category), ""])) else []

    layouts.nuscenes_tables(
        Path(), random_frames(rng, 12), categories=CATEGORIES, attributes=some_attribute
    )
    dataset, trials, results = NuScenes(Path(), "mini_val"), [], {}
    dataset.narrow(dataset.scenes())
    for tick, token in enumerate(dataset.scenes()):
        frame = dataset.read(token, Sweeps(0))
        copied = rng.integers(len(frame.labels), size=60)
        boxes = frame.boxes[copied] + rng.normal(0, [0.7, 0.7, 0.1, 0.1, 0.1, 0.1, 1], (60, 7))
        labels = np.where(rng.random(60) < 0.9, frame.labels[copied], rng.integers(10, size=60))
        # With ties, in every other case.
        scores = -np.sort(-rng.uniform(0.01, 1, 60).round(2 if seed % 2 else 9))
        velocities = np.nan_to_num(frame.extras["velocities_mps"][copied]) * (
            rng.random((60, 1)) < 0.9
        )
        views = {"clean": ScoredBoxes(boxes, scores, labels)}
        trials.append(
            Trial(
                frame.boxes,
                frame.labels,
                None,
                None,
                frame.extras,
                views,
                velocities_mps=velocities,
            )
        )
        results[token] = [
            box
            | {
                "sample_token": token,
                "detection_name": CLASSES[label],
                "detection_score": score,
                "velocity": (layouts.map_from_lidar(tick)[:2, :2] @ velocity).tolist(),
                "attribute_name": attributes_of(CATEGORIES[label])[int(np.hypot(*velocity) > 0.2)],
            }
            for box, label, score, velocity in zip(
                layouts.in_map(tick, boxes), labels, scores, velocities, strict=True
            )
        ]
    Path("results.json").write_text(json.dumps({"meta": {}, "results": results}))
    tables, config = (
        devkit.NuScenes("v1.0-mini", ".", verbose=False),
        config_factory("detection_cvpr_2019"),
    )
    official = DetectionEval(tables, config, "results.json", "mini_val", "out", False).evaluate()[0]

    ours = Scorer(trials, "clean").figures(dict(enumerate(CLASSES)))["overall"]
    assert (ours["mAP"], ours["NDS"]) == pytest.approx(
        (official.mean_ap, official.nd_score), abs=1e-4
    )
    errors = [ours[name] for name in ("mATE", "mASE", "mAOE", "mAVE", "mAAE")]
    assert errors == pytest.approx(list(official.tp_errors.values()), rel=1e-3)
    assert 0.1 < ours["mAP"] < 0.9
