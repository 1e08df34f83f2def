"""CenterPoint (Yin et al., CVPR 2021), as mmdet3d and the study configure it."""

from dataclasses import replace

from lidar_gate.detectors.specs import MeanSpec, PointNetSpec, SecondFpnSpec, SparseSpec, Variant
from lidar_gate.detectors.variants import shared
from lidar_gate.detectors.variants.shared import square_grid


def _url(grid: str, stamp: str) -> str:
    name = f"centerpoint_{grid}_second_secfpn_circlenms_4x8_cyclic_20e_nus"
    return shared.mmdet3d_url("v1.0.0_models/centerpoint", name, stamp)


_VOXEL01 = Variant(
    dataset="nuscenes",
    classes=shared.NUSCENES_CLASSES,
    columns=shared.FIVE_COLUMNS,
    grid=square_grid(51.2, (-5, 3), (0.1, 0.2), 10, 120_000),
    encoder=MeanSpec(),
    sparse=SparseSpec(),
    backbone=shared.VOXEL_BACKBONE,
    neck=shared.VOXEL_NECK,
    head=replace(shared.NUSCENES_CENTRE_HEAD, circles_m2=(4, 12, 10, 1, 0.85, 0.175)),
    sweeps=9,
    filters_sweeps=True,
    published_at=_url("01voxel", "20220810_030004-9061688e"),
    published_score="mAP 56.11",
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
        head=shared.DEMO_CENTRE_HEAD,
        key_prefix="",
    ),
    "nuscenes-pillar02": replace(
        _VOXEL01,
        grid=square_grid(51.2, (-5, 3), (0.2, 8), 20, 40_000),
        encoder=PointNetSpec((64,)),
        sparse=None,
        backbone=shared.PILLAR_BACKBONE,
        neck=SecondFpnSpec(128, (0.5, 1, 2)),
        published_at=_url("02pillar", "20220811_031844-191a3822"),
        published_score="mAP 48.70",
    ),
    "nuscenes-voxel01": _VOXEL01,
    "nuscenes-voxel01-rotated-nms": replace(
        _VOXEL01, head=shared.NUSCENES_CENTRE_HEAD, published_score=""
    ),
    "nuscenes-voxel0075": replace(
        _VOXEL01,
        grid=square_grid(54, (-5, 3), (0.075, 0.2), 10, 120_000),
        published_at=_url("0075voxel", "20220810_011659-04cb3a3b"),
        published_score="mAP 56.54",
    ),
    "waymo": Variant(
        dataset="waymo",
        classes=shared.WAYMO_CLASSES,
        columns=shared.FOUR_COLUMNS,
        grid=square_grid(74.88, (-2, 4), (0.08, 0.2), 5, 20_000),
        encoder=MeanSpec(),
        sparse=SparseSpec(depth=30),
        backbone=shared.VOXEL_BACKBONE,
        neck=shared.VOXEL_NECK,
        head=shared.WAYMO_CENTRE_HEAD,
        from_study_fork=True,
    ),
}
STUDY_VARIANTS = {"nuscenes": "nuscenes-voxel01-rotated-nms", "waymo": "waymo"}
