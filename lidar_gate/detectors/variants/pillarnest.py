"""PillarNeSt (Mao et al., 2023), as its authors and the study configure it."""

from dataclasses import replace

from lidar_gate.detectors.specs import ConvNextSpec, PointNetSpec, SecondFpnSpec, Variant
from lidar_gate.detectors.variants import shared
from lidar_gate.detectors.variants.shared import square_grid

_BASE = ConvNextSpec((64, 192, 384, 384, 384), (4, 4, 2, 2, 1))


def _nuscenes(backbone: ConvNextSpec, neck_width: int, file_id: str, score: float) -> Variant:
    return Variant(
        dataset="nuscenes",
        classes=shared.NUSCENES_CLASSES,
        columns=shared.FIVE_COLUMNS,
        grid=square_grid(54, (-5, 3), (0.15, 8), 20, 40_000),
        encoder=PointNetSpec(backbone.widths[:1], also_averages=True),
        backbone=backbone,
        neck=SecondFpnSpec(neck_width, (1, 2, 4)),
        head=replace(
            shared.NUSCENES_CENTRE_HEAD, extra_branches=("vel", "iou"), rescores_by_iou=True
        ),
        sweeps=9,
        filters_sweeps=True,
        boxes="0.x",
        published_at=shared.drive_url(file_id),
        published_score=f"mAP {score}",
    )


VARIANTS = {
    "demo": Variant(
        dataset="simulated",
        classes=shared.DEMO_CLASSES,
        columns=shared.XYZ,
        grid=replace(shared.DEMO_PILLARS, points_per_voxel=20),
        encoder=PointNetSpec((16,), hides_position=True, also_averages=True),
        backbone=ConvNextSpec((16, 32, 48, 64), (0, 1, 2, 1)),
        neck=SecondFpnSpec(16, (1, 2, 4)),
        head=replace(shared.DEMO_CENTRE_HEAD, extra_branches=("iou",), rescores_by_iou=True),
        key_prefix="",
    ),
    "nuscenes-tiny": _nuscenes(
        ConvNextSpec((48, 96, 96, 96, 96), (2, 2, 1, 1, 1)),
        96,
        "1LQ5kwCEUnCBVE7meObAwkVM2kbzfnYGC",
        58.8,
    ),
    "nuscenes-small": _nuscenes(
        ConvNextSpec((48, 192, 192, 192, 192), (3, 3, 2, 1, 1)),
        128,
        "1EuGImxN_gM63Y9BUGfOjSqZwvB71v29A",
        61.7,
    ),
    "nuscenes-base": _nuscenes(_BASE, 128, "1IgJXF-modx_VHru3WJpTp6-6sTpvexz_", 63.2),
    "nuscenes-large": _nuscenes(
        ConvNextSpec((96, 192, 384, 384, 384), (6, 6, 4, 2, 1)),
        128,
        "1DBFfWKevf5Wz3z2eBPd4ww3NpVuwN7Be",
        64.3,
    ),
    "waymo": Variant(
        dataset="waymo",
        classes=shared.WAYMO_CLASSES,
        columns=shared.FIVE_COLUMNS,
        grid=square_grid(74.88, (-2, 4), (0.36, 6), 5, 20_000),
        encoder=PointNetSpec((64,), offsets="from_axis", also_averages=True),
        backbone=_BASE,
        neck=SecondFpnSpec(128, (1, 2, 4)),
        head=replace(
            shared.WAYMO_CENTRE_HEAD, extra_branches=("iou",), max_xy_m=74.88, z_range_m=(-2, 4)
        ),
        from_study_fork=True,
    ),
}
STUDY_VARIANTS = {"nuscenes": "nuscenes-base", "waymo": "waymo"}
