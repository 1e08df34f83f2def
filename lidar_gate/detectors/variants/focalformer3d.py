"""FocalFormer3D-L (Chen et al., ICCV 2023), the LiDAR-only model."""

from dataclasses import replace

from lidar_gate.detectors.specs import (
    FocalHeadSpec,
    MeanSpec,
    PointNetSpec,
    SecondFpnSpec,
    SparseSpec,
    Variant,
)
from lidar_gate.detectors.variants import shared
from lidar_gate.detectors.variants.shared import square_grid

_NUSCENES = Variant(
    dataset="nuscenes",
    classes=shared.NUSCENES_CLASSES,
    columns=shared.FIVE_COLUMNS,
    grid=square_grid(54, (-5, 3), (0.075, 0.2), 10, 160_000),
    encoder=MeanSpec(),
    sparse=SparseSpec(),
    backbone=shared.VOXEL_BACKBONE,
    neck=shared.VOXEL_NECK,
    head=FocalHeadSpec(
        fusion_blocks=1,
        queries_per_round=300,
        small_classes=(8, 9),
        roi_half_range_m=(54, 54),
        max_xy_m=61.2,
        has_velocity=True,
    ),
    feature_stage="neck",
    sweeps=10,
    boxes="0.x",
    published_at=shared.drive_url("1OMj00n_pbAotlGi2JyqptYSgpt6mfyu5"),
    published_score="mAP 66.4",
)

VARIANTS = {
    "demo": Variant(
        dataset="simulated",
        classes=shared.DEMO_CLASSES,
        columns=shared.XYZ,
        grid=shared.DEMO_VOXELS,
        encoder=MeanSpec(hides_position=True),
        sparse=shared.DEMO_SPARSE,
        backbone=shared.DEMO_VOXEL_BACKBONE,
        neck=SecondFpnSpec(32, (1, 2)),
        head=FocalHeadSpec(
            fusion_blocks=1,
            queries_per_round=48,
            small_classes=(),
            roi_half_range_m=(25.6, 35.2),
            max_xy_m=61.2,
            width=32,
            heads=2,
            layers=1,
            sample_points=2,
            ffn_width=64,
            roi_grid=3,
            roi_width=64,
            branch_width=32,
        ),
        feature_stage="neck",
        boxes="0.x",
        key_prefix="",
    ),
    "nuscenes": _NUSCENES,
    "waymo": replace(
        _NUSCENES,
        dataset="waymo",
        classes=shared.WAYMO_CLASSES,
        grid=square_grid(76.8, (-2, 4), (0.1, 0.15), 5, 150_000),
        encoder=PointNetSpec((64,), key="vfe_layers", offsets="none"),
        # The published model scales its regions by 75.2 m, though its range is 76.8 m.
        head=FocalHeadSpec(
            fusion_blocks=2,
            queries_per_round=200,
            small_classes=(1, 2),
            roi_half_range_m=(75.2, 75.2),
            max_xy_m=80,
        ),
        sweeps=0,
        published_at=None,
        published_score="",
    ),
}
STUDY_VARIANTS = {"nuscenes": "nuscenes", "waymo": "waymo"}
