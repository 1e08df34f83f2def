"""Readers and scores at the size of the real datasets, on generated data.

python benchmarks/data_scale.py tables | scoring | memory

`scoring` needs the nuScenes devkit, which the environment of `make test-mmdet3d` has.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from lidar_gate.criteria.bootstrap import Bootstrap
from lidar_gate.criteria.scoring.nuscenes import Scorer
from lidar_gate.datasets.nuscenes_sample import CLASSES
from lidar_gate.geometry.matching import ScoredBoxes
from lidar_gate.runner.trial import Trial

COMMAND = str(Path(sys.executable).with_name("lidar-gate"))


def measured(*command: object, folder: Path) -> str:
    """The time of a command, and the peak memory of its largest process."""
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) > 1:
        raise RuntimeError(f"{command} failed")
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def tables(root: Path) -> None:
    """As many rows as v1.0-trainval has, laid out and named as there."""
    samples, scans_each, labels_each, kinds = 34_149, 77, 34, 64_386
    name, still = "n015-2018-07-24-11-22-45+0800__LIDAR_TOP__1532402927647951", [1.0, 0, 0, 0]
    place = {
        "rotation": [
            0.5720320396729045,
            -0.0016977771610471,
            0.0117980019301837,
            -0.82014466424578,
        ],
        "translation": [411.3039349319818, 1180.8903791765097, 0.0],
    }

    def token(number: int) -> str:
        return f"{number:032x}"

    def table(name: str, count: int, row: Callable[[int], dict[str, Any]]) -> None:
        rows: Iterable[str] = (json.dumps({"token": token(n), **row(n)}) for n in range(count))
        with (root / "v1.0-trainval" / f"{name}.json").open("w") as file:
            file.writelines(
                ("," if n else "[") + r.replace(", ", ",\n") for n, r in enumerate(rows)
            )
            file.write("]")

    def scan(n: int) -> dict[str, Any]:
        sample, place = divmod(n, scans_each)
        before = n - 1 if place else n - scans_each + 9
        return {
            "sample_token": token(sample), "ego_pose_token": token(n), "timestamp": 10**15 + n,
            "calibrated_sensor_token": token(place >= 10), "fileformat": "pcd", "height": 0,
            "width": 0, "is_key_frame": place == 9, "filename": f"samples/LIDAR_TOP/{name}.pcd.bin",
            "prev": token(before) if place or sample % 40 else "", "next": token(n + 1),
        }  # fmt: skip

    def label(n: int) -> dict[str, Any]:
        return {
            "sample_token": token(n // labels_each), "instance_token": token(n % kinds), **place,
            "visibility_token": "4", "attribute_tokens": [token(0)], "size": [1.9, 4.6, 1.7],
            "prev": token(n - labels_each), "next": token(n + labels_each),
            "num_lidar_pts": 0, "num_radar_pts": 0,
        }  # fmt: skip

    for folder in ("v1.0-trainval", "samples/LIDAR_TOP"):
        (root / folder).mkdir(parents=True)
    np.full((34_720, 5), 20, np.float32).tofile(root / f"samples/LIDAR_TOP/{name}.pcd.bin")
    table("scene", samples // 40 + 1, lambda n: {"name": f"scene-{n + 230:04}"})
    table("sample", samples, lambda n: {"scene_token": token(n // 40), "timestamp": n * 500_000})
    table("sensor", 2, lambda n: {"channel": "CAM_FRONT" if n else "LIDAR_TOP"})
    mount = {"rotation": still, "translation": [1, 0, 2]}
    table("calibrated_sensor", 10_200, lambda n: {"sensor_token": token(n > 0), **mount})
    table("sample_data", samples * scans_each, scan)
    table("ego_pose", samples * scans_each, lambda n: {"timestamp": 10**15 + n, **place})
    table("sample_annotation", samples * labels_each, label)
    table("instance", kinds, lambda _: {"category_token": token(0)})
    table("category", 1, lambda _: {"name": "vehicle.car"})
    table("attribute", 1, lambda _: {"name": "vehicle.parked"})
    size = sum(path.stat().st_size for path in root.glob("*/*.json"))
    for frames in (1, 200, "all"):
        data = "--dataset", "nuscenes", "--data-root", root, "--frames", frames
        result = measured(COMMAND, "inspect", *data, folder=root)
        print(f"inspect --frames {frames}, on {size / 1e9:.1f} GB of tables: {result}")


def _random_trial(rng: np.random.Generator) -> Trial:
    shares = np.array([43, 8, 2, 2, 1, 19, 1, 1, 9, 14]) / 100
    boxes = rng.uniform([-50, -50, -1, 1, 1, 1, -3], [50, 50, 0, 5, 2, 2, 3], (300, 7))
    labels, scores = rng.choice(10, 300, p=shares), -np.sort(-(rng.random(300) ** 3))
    found = ScoredBoxes(
        boxes + rng.normal(0, [0.4, 0.4, 0, 0, 0, 0, 0.2], (300, 7)), scores, labels
    )
    true = np.sort(rng.choice(50, 31, replace=False))
    extras = {
        "has_returns": np.ones(31, bool),
        "velocities_mps": np.zeros((31, 2)),
        "attributes": np.full(31, "vehicle.parked"),
        "level_from_lidar": np.eye(3, 4),
        "level_bike_racks": np.zeros((0, 7)),
    }
    trial = Trial(boxes[true], labels[true], np.ones(31), np.ones(31), extras, {"clean": found})
    return replace(trial, velocities_mps=np.zeros((300, 2)))


def scoring(_root: Path) -> None:
    """6,019 frames of 31 objects and 300 detections. The devkit's loading and filters are free."""
    from nuscenes.eval.common.data_classes import EvalBoxes
    from nuscenes.eval.detection.config import config_factory
    from nuscenes.eval.detection.data_classes import DetectionBox
    from nuscenes.eval.detection.evaluate import DetectionEval

    rng, official = np.random.default_rng(0), DetectionEval.__new__(DetectionEval)
    trials = [_random_trial(rng) for _ in range(6019)]
    started = time.perf_counter()
    scorer = Scorer(trials, "clean")
    ours = scorer.figures(dict(enumerate(CLASSES)))["overall"]
    print(f"lidar-gate: mAP {ours['mAP']:.6f} in {(ours_s := time.perf_counter() - started):.1f} s")
    started, bootstrap = time.perf_counter(), Bootstrap.over([str(n // 40) for n in range(6019)])
    for label, name in enumerate(CLASSES):
        scorer.class_ap(label, name, bootstrap)
    print(f"1,000 resamples of every class's AP: {time.perf_counter() - started:.1f} s more")

    official.cfg, official.verbose = config_factory("detection_cvpr_2019"), False
    official.gt_boxes, official.pred_boxes = EvalBoxes(), EvalBoxes()
    for token, trial in enumerate(trials):
        truth = ScoredBoxes(trial.boxes, np.ones(31), trial.labels)
        for boxes, each in (
            (official.gt_boxes, truth),
            (official.pred_boxes, trial.found["clean"]),
        ):
            rows = zip(each.boxes.tolist(), each.scores.tolist(), each.labels, strict=True)
            boxes.add_boxes(str(token), [
                DetectionBox(
                    str(token), box[:3], box[3:6], (np.cos(box[6] / 2), 0, 0, np.sin(box[6] / 2)),
                    detection_name=CLASSES[label], detection_score=score,
                )
                for box, score, label in rows
                if np.hypot(*box[:2]) < official.cfg.class_range[CLASSES[label]]
            ])  # fmt: skip
    started = time.perf_counter()
    mean_ap, theirs_s = official.evaluate()[0].mean_ap, time.perf_counter() - started
    print(f"devkit: mAP {mean_ap:.6f} in {theirs_s:.1f} s, {theirs_s / ours_s:.1f} times as long")


def memory(root: Path) -> None:
    for frames in (200, 2000):
        gate = COMMAND, "run", "--attack", "fgsm", "--frames", frames
        print(f"pointpillars/demo, fgsm, {frames} frames: {measured(*gate, folder=root)}")


def main() -> None:
    parts = {part.__name__: part for part in (tables, scoring, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    with TemporaryDirectory() as folder:
        parts[parser.parse_args().part](Path(folder))


if __name__ == "__main__":
    main()
