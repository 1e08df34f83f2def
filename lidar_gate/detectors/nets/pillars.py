"""From the points of each pillar to a bird's-eye canvas."""

import torch
from torch import Tensor, nn

from lidar_gate.detectors.nets.voxels import Voxels
from lidar_gate.detectors.specs import Grid, PillarSpec


class _PointLayer(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, width, bias=False)
        self.norm = nn.BatchNorm1d(width, eps=1e-3)

    def forward(self, rows: Tensor) -> Tensor:
        return self.norm(self.linear(rows)).relu_()


class PillarEncoder(nn.Module):
    def __init__(self, spec: PillarSpec, grid: Grid, columns: int) -> None:
        super().__init__()
        self.grid = grid
        self.pfn_layers = nn.ModuleList([_PointLayer(columns + 6, spec.width)])

    def forward(self, voxels: Voxels) -> Tensor:
        points, voxel = voxels.points, voxels.voxel
        xyz_m = points[:, :3]
        size_m, min_m = points.new_tensor(self.grid.voxel_m), points.new_tensor(self.grid.min_m)
        centres_m = voxels.cells[:, 1:].flip(1) * size_m + (size_m / 2 + min_m)
        from_centre_m = xyz_m - centres_m.index_select(0, voxel)
        from_mean_m = xyz_m - voxels.mean(xyz_m).index_select(0, voxel)
        # The published KITTI weights never see absolute xyz: their code overwrites it in place.
        rows = torch.cat([from_centre_m, points[:, 3:], from_mean_m, from_centre_m], dim=1)

        # One row of zeros stands for every empty slot, which counts in a pillar that is not full.
        encoded = self.pfn_layers[0](nn.functional.pad(rows, (0, 0, 0, 1)))
        encoded, empty = encoded.split([len(rows), 1])
        floor = empty * (voxels.counts < self.grid.points_per_voxel)[:, None]
        return floor.scatter_reduce(0, voxel[:, None].expand_as(encoded), encoded, "amax")


class PillarScatter(nn.Module):
    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.grid = grid

    def forward(self, features: Tensor, voxels: Voxels) -> Tensor:
        _, rows, columns = self.grid.shape_zyx
        cloud, _, y, x = voxels.cells.unbind(1)
        canvas = features.new_zeros(voxels.clouds * rows * columns, features.shape[1])
        canvas.index_copy_(0, (cloud * rows + y) * columns + x, features)
        return canvas.view(voxels.clouds, rows, columns, -1).permute(0, 3, 1, 2)
