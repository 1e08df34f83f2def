"""The values that describe a built-in network."""

from dataclasses import dataclass

Xyz = tuple[float, float, float]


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
class PillarSpec:
    width: int


@dataclass(frozen=True)
class SecondSpec:
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    """Per stage, the convolutions after the strided one."""
    strides: tuple[int, ...]


@dataclass(frozen=True)
class SecondFpnSpec:
    width: int
    factors: tuple[int, ...]


@dataclass(frozen=True)
class Anchor:
    size_m: Xyz
    bottom_m: float


@dataclass(frozen=True)
class AnchorHeadSpec:
    anchors: tuple[Anchor, ...]
    top_anchors: int
    min_score: float
    nms_iou: float
    max_boxes: int
    direction_offset_rad: float


@dataclass(frozen=True)
class Variant:
    dataset: str
    """The dataset that it is made for."""
    classes: tuple[str, ...]
    columns: tuple[int, ...]
    grid: Grid
    encoder: PillarSpec
    backbone: SecondSpec
    neck: SecondFpnSpec
    head: AnchorHeadSpec
    published_at: str | None = None
