"""The table of built-in detectors."""

import math
from dataclasses import replace

from lidar_gate.detectors.specs import (
    Anchor,
    AnchorHeadSpec,
    Grid,
    PillarSpec,
    SecondFpnSpec,
    SecondSpec,
    Variant,
)

_MMDET3D = "https://download.openmmlab.com/mmdetection3d"


def _mmdet3d_url(folder: str, name: str, stamp: str) -> str:
    return f"{_MMDET3D}/{folder}/{name}/{name}_{stamp}.pth"


_KITTI_CAR = Anchor((3.9, 1.6, 1.56), -1.78)
_KITTI = Variant(
    dataset="kitti",
    classes=("Pedestrian", "Cyclist", "Car"),
    columns=(0, 1, 2, 3),
    grid=Grid((0, -39.68, -3), (69.12, 39.68, 1), (0.16, 0.16, 4), 32, 40_000),
    encoder=PillarSpec(64),
    backbone=SecondSpec((64, 128, 256), (3, 5, 5), (2, 2, 2)),
    neck=SecondFpnSpec(128, (1, 2, 4)),
    head=AnchorHeadSpec(
        anchors=(Anchor((0.8, 0.6, 1.73), -0.6), Anchor((1.76, 0.6, 1.73), -0.6), _KITTI_CAR),
        top_anchors=100,
        min_score=0.1,
        nms_iou=0.01,
        max_boxes=50,
        direction_offset_rad=-math.pi / 2,
    ),
    published_at=_mmdet3d_url(
        "v1.0.0_models/pointpillars",
        "hv_pointpillars_secfpn_6x8_160e_kitti-3d-3class",
        "20220301_150306-37dc2420",
    ),
)

VARIANTS = {
    "pointpillars/demo": Variant(
        dataset="simulated",
        classes=("Car", "Pedestrian", "Cyclist"),
        columns=(0, 1, 2),
        grid=Grid((0, -35.84, -3.4), (51.2, 35.84, 1.4), (0.32, 0.32, 4.8), 32, 20_000),
        encoder=PillarSpec(32),
        backbone=SecondSpec((32, 64, 64), (2, 2, 1), (2, 2, 2)),
        neck=SecondFpnSpec(32, (1, 2, 4)),
        head=replace(
            _KITTI.head,
            anchors=(_KITTI_CAR, Anchor((0.8, 0.6, 1.73), -1.7), Anchor((1.76, 0.6, 1.73), -1.7)),
            top_anchors=500,
            min_score=0.05,
            max_boxes=100,
        ),
    ),
    "pointpillars/kitti-3class": _KITTI,
    "pointpillars/kitti-car": replace(
        _KITTI,
        classes=("Car",),
        head=replace(_KITTI.head, anchors=(_KITTI_CAR,)),
        published_at=_mmdet3d_url(
            "v1.0.0_models/pointpillars",
            "hv_pointpillars_secfpn_6x8_160e_kitti-3d-car",
            "20220331_134606-d42d15ed",
        ),
    ),
}

# What a bare architecture name means on each dataset.
USUAL_VARIANTS = {"pointpillars": {"simulated": "demo", "kitti": "kitti-3class"}}
