"""PointPillars (Lang et al., CVPR 2019), as mmdet3d configures it."""

import math
from dataclasses import replace

from lidar_gate.detectors.specs import (
    Anchor,
    AnchorHeadSpec,
    FpnSpec,
    Grid,
    PointNetSpec,
    SecondFpnSpec,
    SecondSpec,
    Variant,
)
from lidar_gate.detectors.variants import shared
from lidar_gate.detectors.variants.shared import mmdet3d_url, square_grid

_FOLDER = "v1.0.0_models/pointpillars"
_NECK = SecondFpnSpec(128, (1, 2, 4), transposes_at_1=True)

_KITTI_CAR = Anchor((3.9, 1.6, 1.56), -1.78)
_KITTI_HEAD = AnchorHeadSpec(
    anchors=(Anchor((0.8, 0.6, 1.73), -0.6), Anchor((1.76, 0.6, 1.73), -0.6), _KITTI_CAR),
    top_anchors=100,
    min_score=0.1,
    nms_iou=0.01,
    max_boxes=50,
    direction_offset_rad=-math.pi / 2,
)
_KITTI = Variant(
    dataset="kitti",
    classes=("Pedestrian", "Cyclist", "Car"),
    columns=shared.FOUR_COLUMNS,
    grid=Grid((0, -39.68, -3), (69.12, 39.68, 1), (0.16, 0.16, 4), 32, 40_000),
    encoder=PointNetSpec((64,), hides_position=True),
    backbone=shared.PILLAR_BACKBONE,
    neck=_NECK,
    head=_KITTI_HEAD,
    feature_stage="neck",
    key_prefix="",
    published_at=mmdet3d_url(
        _FOLDER, "hv_pointpillars_secfpn_6x8_160e_kitti-3d-3class", "20220301_150306-37dc2420"
    ),
    published_score="AP 64.07",
)

_NUSCENES_HEAD = AnchorHeadSpec(
    anchors=(
        Anchor((4.60718145, 1.95017717, 1.72270761), -1.80032795),
        Anchor((6.73778078, 2.4560939, 2.73004906), -1.74440365),
        Anchor((12.01320693, 2.87427237, 3.81509561), -1.68526504),
        Anchor((1.68452161, 0.60058911, 1.27192197), -1.67339111),
        Anchor((0.7256437, 0.66344886, 1.75748069), -1.61785072),
        Anchor((0.40359262, 0.39694519, 1.06232151), -1.80984986),
        Anchor((0.48578221, 2.49008838, 0.98297065), -1.763965),
    ),
    top_anchors=1000,
    min_score=0.05,
    nms_iou=0.2,
    max_boxes=500,
    direction_offset_rad=-0.7854,
    has_velocity=True,
    inset_m=0.4,
)
_NUSCENES = Variant(
    dataset="nuscenes",
    classes=(
        *("car", "truck", "trailer", "bus", "construction_vehicle"),
        *("bicycle", "motorcycle", "pedestrian", "traffic_cone", "barrier"),
    ),
    columns=(0, 1, 2, 4),
    grid=square_grid(50, (-5, 3), (0.25, 8), 64, 40_000),
    encoder=PointNetSpec((64, 64), key="vfe_layers"),
    backbone=shared.PILLAR_BACKBONE,
    neck=_NECK,
    head=_NUSCENES_HEAD,
    feature_stage="neck",
    sweeps=10,
    published_at=mmdet3d_url(
        _FOLDER, "hv_pointpillars_secfpn_sbn-all_4x8_2x_nus-3d", "20210826_225857-f19d00a3"
    ),
    published_score="mAP 34.33",
)
_FPN_SIZES_M = (2.5981, 0.866, 1.0), (1.7321, 0.5774, 1.0), (1.0, 1.0, 1.0), (0.4, 0.4, 1.0)

_CAR, _PEDESTRIAN, _CYCLIST = (
    Anchor((4.73, 2.08, 1.77), -0.0345),
    Anchor((0.91, 0.84, 1.74), 0),
    Anchor((1.81, 0.84, 1.77), -0.1188),
)
_WAYMO_HEAD = AnchorHeadSpec(
    anchors=(_CAR, _PEDESTRIAN, _CYCLIST),
    top_anchors=4096,
    min_score=0.1,
    nms_iou=0.25,
    max_boxes=500,
    direction_offset_rad=-0.7854,
)
_WAYMO = Variant(
    dataset="waymo",
    classes=shared.WAYMO_CLASSES,
    columns=shared.FIVE_COLUMNS,
    grid=square_grid(74.88, (-2, 4), (0.32, 6), 20, 32_000),
    encoder=PointNetSpec((64,), key="vfe_layers"),
    backbone=replace(shared.PILLAR_BACKBONE, strides=(1, 2, 2)),
    neck=_NECK,
    head=_WAYMO_HEAD,
    feature_stage="neck",
)

_DEMO = Variant(
    dataset="simulated",
    classes=shared.DEMO_CLASSES,
    columns=shared.XYZ,
    grid=shared.DEMO_PILLARS,
    encoder=PointNetSpec((32,), hides_position=True),
    backbone=SecondSpec((32, 64, 64), (2, 2, 1), (2, 2, 2)),
    neck=replace(_NECK, width=32),
    head=replace(
        _KITTI_HEAD,
        anchors=(_KITTI_CAR, Anchor((0.8, 0.6, 1.73), -1.7), Anchor((1.76, 0.6, 1.73), -1.7)),
        top_anchors=500,
        min_score=0.05,
        max_boxes=100,
    ),
    feature_stage="neck",
    key_prefix="",
)

VARIANTS = {
    "demo": _DEMO,
    "demo-hardened": _DEMO,
    "kitti-3class": _KITTI,
    "kitti-car": replace(
        _KITTI,
        classes=("Car",),
        head=replace(_KITTI_HEAD, anchors=(_KITTI_CAR,)),
        published_at=mmdet3d_url(
            _FOLDER, "hv_pointpillars_secfpn_6x8_160e_kitti-3d-car", "20220331_134606-d42d15ed"
        ),
        published_score="AP 77.6",
    ),
    "nuscenes-secfpn": _NUSCENES,
    "nuscenes-secfpn-fp16": replace(
        _NUSCENES,
        head=replace(_NUSCENES_HEAD, direction_offset_rad=0.7854),
        boxes="0.x",
        published_at=mmdet3d_url(
            "v0.1.0_models/fp16",
            "hv_pointpillars_secfpn_sbn-all_fp16_2x8_2x_nus-3d",
            "20201020_222626-c3f0483e",
        ),
        published_score="mAP 35.19",
    ),
    "nuscenes-fpn": replace(
        _NUSCENES,
        neck=FpnSpec(256),
        head=replace(
            _NUSCENES_HEAD, anchors=tuple(Anchor(size, -1.8) for size in _FPN_SIZES_M), inset_m=0
        ),
        feature_stage="middle_encoder",
        published_at=mmdet3d_url(
            _FOLDER, "hv_pointpillars_fpn_sbn-all_4x8_2x_nus-3d", "20210826_104936-fca299c1"
        ),
        published_score="mAP 39.7",
    ),
    "waymo": _WAYMO,
    "waymo-study": replace(
        _WAYMO,
        head=replace(_WAYMO_HEAD, anchors=(_CAR, _CYCLIST, _PEDESTRIAN)),
        from_study_fork=True,
    ),
    "waymo-2020": replace(
        _WAYMO,
        head=replace(
            _WAYMO_HEAD, anchors=(_CAR, _CYCLIST, _PEDESTRIAN), direction_offset_rad=0.7854
        ),
        boxes="0.x",
        published_at=mmdet3d_url(
            "v0.1.0_models/pointpillars",
            "hv_pointpillars_secfpn_sbn_2x16_2x_waymoD5-3d-3class",
            "20200831_204144-d1a706b1",
        ),
        published_score="L2 mAPH 52.1",
    ),
}
STUDY_VARIANTS = {
    "kitti": "kitti-3class",
    "nuscenes": "nuscenes-secfpn-fp16",
    "waymo": "waymo-study",
}
