"""What the variants of several architectures have in common."""

from lidar_gate.detectors.specs import CentreHeadSpec, Grid, SecondFpnSpec, SecondSpec, SparseSpec

DEMO_CLASSES = WAYMO_CLASSES = ("Car", "Pedestrian", "Cyclist")
NUSCENES_CLASSES = (
    *("car", "truck", "construction_vehicle", "bus", "trailer"),
    *("barrier", "motorcycle", "bicycle", "pedestrian", "traffic_cone"),
)
XYZ, FOUR_COLUMNS, FIVE_COLUMNS = (0, 1, 2), (0, 1, 2, 3), (0, 1, 2, 3, 4)

PILLAR_BACKBONE = SecondSpec((64, 128, 256), (3, 5, 5), (2, 2, 2))
VOXEL_BACKBONE = SecondSpec((128, 256), (5, 5), (1, 2))
VOXEL_NECK = SecondFpnSpec(256, (1, 2))
NUSCENES_CENTRE_HEAD = CentreHeadSpec(tasks=(1, 2, 2, 1, 2, 2), max_xy_m=61.2)
WAYMO_CENTRE_HEAD = CentreHeadSpec(
    tasks=(1, 1, 1), max_xy_m=80, extra_branches=(), top_cells=100, max_boxes_per_task=100
)

DEMO_PILLARS = Grid((0, -35.84, -3.4), (51.2, 35.84, 1.4), (0.32, 0.32, 4.8), 32, 20_000)
DEMO_VOXELS = Grid((0, -35.2, -3.0), (51.2, 35.2, 1.2), (0.2, 0.2, 0.35), 10, 40_000)
DEMO_SPARSE = SparseSpec(depth=12, widths=(8, 16, 32), blocks=(0, 1, 0), z_pads=(1, 1))
DEMO_VOXEL_BACKBONE = SecondSpec((32, 64), (1, 2), (1, 2))
DEMO_CENTRE_HEAD = CentreHeadSpec(
    tasks=(1, 2), max_xy_m=61.2, width=32, extra_branches=(), top_cells=200, min_score=0.05,
    nms_iou=0.01,
)  # fmt: skip


def square_grid(
    half_m: float, z_m: tuple[float, float], voxel_m: tuple[float, float], points: int, voxels: int
) -> Grid:
    """`voxel_m` is horizontal, then vertical."""
    low_m, high_m = (-half_m, -half_m, z_m[0]), (half_m, half_m, z_m[1])
    return Grid(low_m, high_m, (voxel_m[0], *voxel_m), points, voxels)


def mmdet3d_url(folder: str, name: str, stamp: str) -> str:
    return f"https://download.openmmlab.com/mmdetection3d/{folder}/{name}/{name}_{stamp}.pth"


def drive_url(file_id: str) -> str:
    return f"https://drive.google.com/file/d/{file_id}"
