"""Average precision against the evaluators that users know. `make test-mmdet3d` runs these."""

import csv
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from bench import Bench
from shapely import affinity
from shared_data import KITTI, needs

from lidar_gate.criteria import metrics

REASON = "needs the environment of `make test-mmdet3d`"
pytestmark = pytest.mark.filterwarnings("ignore")


def test_centre_distance_ap_equals_the_nuscenes_devkits():
    algo = pytest.importorskip("nuscenes.eval.detection.algo", reason=REASON)
    from nuscenes.eval.common.data_classes import EvalBoxes
    from nuscenes.eval.common.utils import center_distance
    from nuscenes.eval.detection.config import config_factory
    from nuscenes.eval.detection.data_classes import DetectionBox

    config, names = config_factory("detection_cvpr_2019"), ("car", "pedestrian", "bicycle")

    def official_boxes(token, boxes, labels, scores):
        return [
            DetectionBox(
                token, tuple(box[:3]), tuple(box[3:6]), (1, 0, 0, 0),
                detection_name=names[label], detection_score=float(score),
            )
            for box, label, score in zip(boxes, labels, scores, strict=True)
            if np.hypot(*box[:2]) < config.class_range[names[label]]
        ]  # fmt: skip

    trials, truth, found = Bench(frames=20).trials(), EvalBoxes(), EvalBoxes()
    for token, trial in trials.by_frame.items():
        seen, clean = trial.points > 0, trial.found["clean"]
        labelled = trial.boxes[seen], trial.labels[seen], -np.ones(seen.sum())
        truth.add_boxes(token, official_boxes(token, *labelled))
        found.add_boxes(token, official_boxes(token, clean.boxes, clean.labels, clean.scores))
    for group, classes in {"car": names[:1], "safety_critical": names[1:]}.items():
        curves = [
            algo.accumulate(truth, found, name, center_distance, radius_m)
            for name in classes
            for radius_m in config.dist_ths
        ]
        wanted = np.mean([algo.calc_ap(c, config.min_recall, config.min_precision) for c in curves])
        assert metrics.average_precision(trials, group).value == pytest.approx(wanted, abs=1e-9)


def shapely_overlaps(boxes, others, criterion):
    """Stands in for the evaluator's one CUDA kernel."""

    def polygon(x, z, length, width, angle):
        shape = shapely.box(x - length / 2, z - width / 2, x + length / 2, z + width / 2)
        return affinity.rotate(shape, -angle, use_radians=True)

    a, b = (np.array([polygon(*row) for row in rows], dtype=object) for rows in (boxes, others))
    shared = shapely.area(shapely.intersection(a[:, None], b))
    return (
        shared if criterion == 2 else shared / (shapely.area(a)[:, None] + shapely.area(b) - shared)
    )


@needs(KITTI)
def test_r40_is_that_of_mmdet3ds_kitti_evaluator(monkeypatch):
    evaluator = pytest.importorskip("mmdet3d.evaluation.functional.kitti_utils.eval", reason=REASON)
    from mmdet3d.evaluation import KittiMetric
    from mmdet3d.structures import LiDARInstance3DBoxes
    from torch import from_numpy

    kernel = SimpleNamespace(rotate_iou_gpu_eval=shapely_overlaps)
    monkeypatch.setitem(sys.modules, f"{evaluator.__package__}.rotate_iou", kernel)
    trials = Bench(model=["pointpillars/demo"], dataset="kitti", data_root=KITTI).trials()
    images = {
        row["frame"]: row for row in csv.DictReader((KITTI / "frames.csv").read_text().splitlines())
    }

    metric, truth, outputs = KittiMetric("unused.pkl"), [], []
    metric.data_infos = []
    for number, (frame_id, trial) in enumerate(trials.by_frame.items()):
        rows = np.loadtxt(KITTI / f"training/label_2/{frame_id}.txt", dtype=str, ndmin=2)
        fields = rows[:, 1:].astype(float)
        truth.append({
            "name": rows[:, 0], "truncated": fields[:, 0], "occluded": fields[:, 1],
            "alpha": fields[:, 2], "bbox": fields[:, 3:7], "dimensions": fields[:, [9, 7, 8]],
            "location": fields[:, 10:13], "rotation_y": fields[:, 13],
        })  # fmt: skip
        matrices = {}
        for line in (KITTI / f"training/calib/{frame_id}.txt").read_text().strip().splitlines():
            name, _, values = line.partition(":")
            values = np.array(values.split(), dtype=float).reshape(3, -1)
            matrices[name] = np.eye(4)
            matrices[name][:3, : values.shape[1]] = values
        camera = {
            "cam2img": matrices["P2"],
            "lidar2cam": matrices["R0_rect"] @ matrices["Tr_velo_to_cam"],
            **{side: int(images[frame_id][f"image_{side}"]) for side in ("height", "width")},
        }
        metric.data_infos.append({"sample_idx": number, "images": {"CAM2": camera}})
        boxes, scores, labels = map(from_numpy, vars(trial.found["clean"]).values())
        boxes = LiDARInstance3DBoxes(boxes, origin=(0.5, 0.5, 0.5))
        outputs.append({"bboxes_3d": boxes, "scores_3d": scores, "labels_3d": labels})
    found = metric.bbox2result_kitti(outputs, range(len(outputs)), ["Car", "Pedestrian", "Cyclist"])
    overlaps = np.array([[[0.7, 0.5, 0.5]] * 3])
    curves = evaluator.eval_class(truth, found, [0, 1, 2], [1], 2, overlaps)["precision"]
    car, pedestrian, cyclist = evaluator.get_mAP40(curves).flatten() / 100

    ours = [metrics.average_precision(trials, group).value for group in ("car", "safety_critical")]
    # It knows each image's true size, and drops boxes outside a range, so a weak box may differ.
    assert ours == pytest.approx([car, (pedestrian + cyclist) / 2], abs=1e-4)
