"""From the points of each voxel to one row of features, and from pillars to a canvas."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lidar_gate.detectors.nets.layers import BACKBONE_EPS
from lidar_gate.detectors.nets.voxels import Voxels
from lidar_gate.detectors.nets.windows import Windows
from lidar_gate.detectors.specs import Grid, MeanSpec, PointNetSpec
from lidar_gate.geometry.constants import constant


def _centres_m(voxels: Voxels, grid: Grid) -> Tensor:
    size_m, min_m = constant(grid.voxel_m, voxels.points), constant(grid.min_m, voxels.points)
    return voxels.cells[:, 1:].flip(1) * size_m + (size_m / 2 + min_m)


class MeanEncoder(nn.Module):
    def __init__(self, spec: MeanSpec, grid: Grid, columns: int) -> None:
        super().__init__()
        self.spec, self.grid, self.width = spec, grid, columns

    def forward(self, voxels: Voxels) -> Tensor:
        means = voxels.mean(voxels.points)
        if not self.spec.hides_position:
            return means
        local = (means[:, :2] - _centres_m(voxels, self.grid)[:, :2]) / self.grid.voxel_m[0]
        return torch.cat([local, means[:, 2:]], dim=1)


class _PointLayer(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, width, bias=False)
        self.norm = nn.BatchNorm1d(width, BACKBONE_EPS)

    def forward(self, *parts: Tensor) -> Sequence[Tensor]:
        if self.training:
            return self._of(torch.cat(parts)).split([len(rows) for rows in parts])
        return [self._of(rows) for rows in parts]

    def _of(self, rows: Tensor) -> Tensor:
        return self.norm(self.linear(rows)).relu_()


class PointNetEncoder(nn.Module):
    """The originals pad each voxel with rows of zeros, which count in its pooling.

    All of a voxel's empty slots are equal, so here one row stands for them.
    """

    def __init__(self, spec: PointNetSpec, grid: Grid, columns: int) -> None:
        super().__init__()
        self.spec, self.grid, self.width = spec, grid, spec.widths[-1]
        inputs = [columns + 6 * (spec.offsets != "none"), *(2 * each for each in spec.widths)]
        self.add_module(spec.key, nn.ModuleList(map(_PointLayer, inputs, spec.widths)))

    def forward(self, voxels: Voxels) -> Tensor:
        voxel, rows = voxels.voxel, self._point_rows(voxels)
        empty = rows.new_zeros(1, rows.shape[1])
        empty_slots = (self.grid.points_per_voxel - voxels.counts)[:, None]
        layers = getattr(self, self.spec.key)
        for layer in layers:
            rows, empty = layer(rows, empty)
            pooled = torch.maximum(voxels.highest(rows), empty * (empty_slots > 0))
            if layer is not layers[-1]:
                rows = torch.cat([rows, pooled.index_select(0, voxel)], dim=1)
                empty = torch.cat([empty.expand_as(pooled), pooled], dim=1)
        if self.spec.also_averages:
            return (pooled + voxels.mean(rows) + empty * (empty_slots / voxels.counts[:, None])) / 2
        return pooled

    def _point_rows(self, voxels: Voxels) -> Tensor:
        points, xyz_m = voxels.points, voxels.points[:, :3]
        if self.spec.offsets == "none":
            return points
        centres_m = _centres_m(voxels, self.grid)
        if self.spec.offsets == "from_axis":
            centres_m[:, 2] = 0
        from_centre_m = xyz_m - centres_m.index_select(0, voxels.voxel)
        from_mean_m = xyz_m - voxels.mean(xyz_m).index_select(0, voxels.voxel)
        position_m = from_centre_m if self.spec.hides_position else xyz_m
        return torch.cat([position_m, points[:, 3:], from_mean_m, from_centre_m], dim=1)


class PillarScatter(nn.Module):
    def __init__(self, grid: Grid, width: int) -> None:
        super().__init__()
        self.grid, self.width = grid, width

    def forward(self, features: Tensor, voxels: Voxels, windows: Windows | None = None) -> Tensor:
        return to_canvas(features, voxels.cells, voxels.clouds, self.grid.shape_zyx, windows)


def to_canvas(
    features: Tensor,
    cells: Tensor,
    clouds: int,
    shape_zyx: tuple[int, ...],
    windows: Windows | None,
) -> Tensor:
    """A channels-last `(clouds, C·depth, rows, columns)` map, with depth varying fastest."""
    if windows:
        features, cells, clouds, shape_zyx = windows.cut(features, cells, shape_zyx)
    depth, rows, columns = shape_zyx
    cloud, z, y, x = cells.unbind(1)
    canvas = features.new_zeros(clouds * rows * columns * depth, features.shape[1])
    # Not index_copy_, whose backward pass copies the whole canvas.
    canvas.index_add_(0, ((cloud * rows + y) * columns + x) * depth + z, features)
    canvas = canvas.view(clouds, rows, columns, depth, -1).transpose(3, 4).flatten(3)
    return canvas.permute(0, 3, 1, 2)
