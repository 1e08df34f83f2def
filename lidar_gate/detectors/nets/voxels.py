"""Hard voxelisation that keeps the gradient: a point's cell is a constant, its values are not."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lidar_gate.detectors.specs import Grid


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


def voxelise(clouds: Sequence[Tensor], grid: Grid) -> Voxels:
    """As mmdet3d does: a voxel keeps its first points, and a cloud its first voxels."""
    kept = [_voxelise_one(cloud, number, grid) for number, cloud in enumerate(clouds)]
    points, counts, cells = (torch.cat(parts) for parts in zip(*kept, strict=True))
    return Voxels(points, torch.repeat_interleave(counts), counts, cells, len(clouds))


def _voxelise_one(cloud: Tensor, number: int, grid: Grid) -> tuple[Tensor, Tensor, Tensor]:
    depth, rows, columns = grid.shape_zyx
    xyz_m = cloud.detach()[:, :3]
    cell = ((xyz_m - xyz_m.new_tensor(grid.min_m)) / xyz_m.new_tensor(grid.voxel_m)).floor()
    on_grid = (cell >= 0) & (cell < cell.new_tensor([columns, rows, depth]))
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
