"""Hard voxelisation that keeps the gradient: a point's cell is a constant, its values are not."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lidar_gate.detectors.specs import Grid
from lidar_gate.geometry.constants import constant


@dataclass(frozen=True)
class Voxels:
    """The kept points of a batch as one flat list, so that empty slots cost nothing."""

    points: Tensor
    voxel: Tensor
    """Per point, its voxel."""
    counts: Tensor
    cells: Tensor
    """Per voxel: cloud, z, y, x."""
    clouds: int

    def mean(self, values: Tensor) -> Tensor:
        sums = values.new_zeros(len(self.counts), values.shape[1]).index_add(0, self.voxel, values)
        return sums / self.counts[:, None]

    def highest(self, values: Tensor) -> Tensor:
        """Not `scatter_reduce`, whose backward pass compares every value again."""
        points = torch.arange(len(values), device=values.device)
        starts = self.counts.cumsum(0) - self.counts
        return torch.nn.functional.embedding_bag(points, values, starts, mode="max")


def voxelise(clouds: Sequence[Tensor], grid: Grid) -> Voxels:
    """As mmdet3d does: a voxel keeps its first points, and a cloud its first voxels."""
    kept = [_voxelise_one(cloud, number, grid) for number, cloud in enumerate(clouds)]
    points, counts, cells = (torch.cat(parts) for parts in zip(*kept, strict=True))
    voxel = torch.repeat_interleave(counts, output_size=len(points))
    return Voxels(points, voxel, counts, cells, len(clouds))


def _voxelise_one(cloud: Tensor, number: int, grid: Grid) -> tuple[Tensor, Tensor, Tensor]:
    depth, rows, columns = grid.shape_zyx
    xyz_m = cloud.detach()[:, :3]
    cell = ((xyz_m - constant(grid.min_m, xyz_m)) / constant(grid.voxel_m, xyz_m)).floor()
    on_grid = (cell >= 0) & (cell < constant((columns, rows, depth), cell))
    index = on_grid.all(dim=1).nonzero()[:, 0]
    x, y, z = cell.index_select(0, index).long().unbind(1)

    keys, order = ((z * rows + y) * columns + x).sort(stable=True)
    index = index[order]
    keys, voxel, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
    starts = counts.cumsum(0) - counts
    keep = torch.arange(len(index), device=cloud.device) - starts[voxel] < grid.points_per_voxel
    if len(keys) > grid.max_voxels:
        first_point = index[starts]
        admitted = first_point <= first_point.kthvalue(grid.max_voxels).values
        keep &= admitted[voxel]
        keys, counts = keys[admitted], counts[admitted]

    zyx = [keys // (rows * columns), keys // columns % rows, keys % columns]
    cells = torch.stack([torch.full_like(keys, number), *zyx], dim=1)
    return cloud.index_select(0, index[keep]), counts.clamp(max=grid.points_per_voxel), cells
