"""The values that describe a built-in network."""

from dataclasses import dataclass
from typing import Literal

Xyz = tuple[float, float, float]
BoxConvention = Literal["0.x", "1.x"]
"""mmdet3d's. Before 1.0, sizes were width, length, height, and yaw turned clockwise."""


@dataclass(frozen=True)
class Grid:
    min_m: Xyz
    max_m: Xyz
    voxel_m: Xyz
    points_per_voxel: int
    max_voxels: int

    @property
    def shape_zyx(self) -> tuple[int, int, int]:
        x, y, z = (round((self.max_m[i] - self.min_m[i]) / self.voxel_m[i]) for i in range(3))
        return z, y, x


@dataclass(frozen=True)
class PointNetSpec:
    """Linear layers on each point, pooled over its voxel."""

    widths: tuple[int, ...]
    key: Literal["pfn_layers", "vfe_layers"] = "pfn_layers"
    offsets: Literal["none", "from_centre", "from_axis"] = "from_centre"
    """What follows the offset from the voxel's mean. `from_axis` leaves z as it is."""
    hides_position: bool = False
    """mmdet3d's legacy mode, which overwrites xyz with the offset from the voxel's centre."""
    also_averages: bool = False


@dataclass(frozen=True)
class MeanSpec:
    hides_position: bool = False
    """Gives x and y from the voxel's centre."""


@dataclass(frozen=True)
class SparseSpec:
    depth: int = 41
    widths: tuple[int, ...] = (16, 32, 64, 128)
    blocks: tuple[int, ...] = (2, 2, 2, 2)
    z_pads: tuple[int, ...] = (1, 1, 0)
    """Of the strided convolution between two stages."""


@dataclass(frozen=True)
class SecondSpec:
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    """Per stage, the convolutions after the strided one."""
    strides: tuple[int, ...]


@dataclass(frozen=True)
class ConvNextSpec:
    widths: tuple[int, ...]
    blocks: tuple[int, ...]


@dataclass(frozen=True)
class SecondFpnSpec:
    width: int
    factors: tuple[float, ...]
    transposes_at_1: bool = False


@dataclass(frozen=True)
class FpnSpec:
    width: int


@dataclass(frozen=True)
class Anchor:
    size_m: Xyz
    """Length, width, height, in either convention."""
    bottom_m: float


@dataclass(frozen=True)
class AnchorHeadSpec:
    anchors: tuple[Anchor, ...]
    top_anchors: int
    min_score: float
    nms_iou: float
    max_boxes: int
    direction_offset_rad: float
    has_velocity: bool = False
    inset_m: float = 0.0
    """How far the anchors' range lies inside the points'."""


@dataclass(frozen=True)
class CentreHeadSpec:
    tasks: tuple[int, ...]
    """The number of classes in each."""
    max_xy_m: float
    z_range_m: tuple[float, float] = (-10.0, 10.0)
    width: int = 64
    extra_branches: tuple[Literal["vel", "iou"], ...] = ("vel",)
    rescores_by_iou: bool = False
    top_cells: int = 500
    min_score: float = 0.1
    circles_m2: tuple[float, ...] | None = None
    """Per task, the squared radius of circle NMS. Without them, NMS is rotated."""
    nms_iou: float = 0.2
    max_boxes_per_task: int = 83


@dataclass(frozen=True)
class FocalHeadSpec:
    fusion_blocks: int
    queries_per_round: int
    small_classes: tuple[int, ...]
    roi_half_range_m: tuple[float, float]
    max_xy_m: float
    has_velocity: bool = False
    width: int = 128
    heads: int = 8
    layers: int = 3
    sample_points: int = 4
    ffn_width: int = 1024
    roi_grid: int = 7
    roi_width: int = 512
    branch_width: int = 64
    max_boxes: int = 200


@dataclass(frozen=True)
class Variant:
    dataset: str
    """The dataset that it is made for."""
    classes: tuple[str, ...]
    columns: tuple[int, ...]
    grid: Grid
    encoder: PointNetSpec | MeanSpec
    backbone: SecondSpec | ConvNextSpec
    neck: SecondFpnSpec | FpnSpec
    head: AnchorHeadSpec | CentreHeadSpec | FocalHeadSpec
    sparse: SparseSpec | None = None
    """None for pillars, which go straight onto the canvas."""
    feature_stage: Literal["middle_encoder", "neck"] = "middle_encoder"
    sweeps: int = 0
    filters_sweeps: bool = False
    """Drops their points near the sensor, and pads a frame that has none with copies of itself."""
    boxes: BoxConvention = "1.x"
    key_prefix: str = "pts_"
    from_study_fork: bool = False
    """The study's tree has 1.x boxes, yet calls itself mmdet3d 0.18."""
    published_at: str | None = None
    published_score: str = ""

    @property
    def is_demo(self) -> bool:
        return self.dataset == "simulated"
