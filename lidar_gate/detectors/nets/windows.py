"""Windows of the bird's-eye grid around some objects, which a search looks at in place of it all.

The points keep their true positions and cells. Only the canvas is cut up, into a batch of windows.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lidar_gate.arrays import Array
from lidar_gate.detectors.nets.layers import cell_rows
from lidar_gate.detectors.specs import Grid

# Where a candidate for an object may come from.
_NEAR_M = 2.6
_CANDIDATES_PER_OBJECT = 12
# Above this share of the grid, the windows save nothing.
_MAX_SHARE = 0.9


@dataclass(frozen=True)
class Windows:
    grid: Grid
    origins: Tensor
    """Per window, x and y of its first cell. Lengths are in voxels."""
    size: tuple[int, int]
    window: Tensor
    """This and the rest are per object."""
    centres: Tensor
    labels: Tensor
    covered: Tensor
    """Per row and column of the grid, whether it lies in a window."""

    @classmethod
    def around(cls, boxes: Tensor, labels: Tensor, grid: Grid, stride: int, side: int) -> "Windows":
        """Squares of `side`, or one window for all if that is less. They start at whole strides."""
        centres = (boxes[:, :2] - boxes.new_tensor(grid.min_m[:2])) / grid.voxel_m[0]
        whole = np.array(grid.shape_zyx[:0:-1])
        size = np.minimum(side, whole)
        corners = ((centres.cpu().numpy() - size / 2) / stride).round().astype(int) * stride
        corners = corners.clip(0, (whole - size) // stride * stride)
        origins, (width, height), window = _laid_out(corners, size, whole)
        covered = labels.new_zeros(grid.shape_zyx[1:], dtype=torch.bool)
        for x, y in origins.tolist():
            covered[y : y + height, x : x + width] = True
        new = labels.new_tensor
        return cls(
            grid, new(origins), (int(width), int(height)), new(window), centres, labels, covered
        )

    def crop(self, cloud: Tensor) -> Tensor:
        xy = (cloud.detach()[:, :2] - cloud.new_tensor(self.grid.min_m[:2])) / self.grid.voxel_m[0]
        rows, columns = self.covered.shape
        x, y = (xy[:, n].clamp(0, last - 1).long() for n, last in enumerate((columns, rows)))
        return cloud.index_select(0, self.covered.take(y * columns + x).nonzero()[:, 0])

    def cut(
        self, features: Tensor, cells: Tensor, shape_zyx: tuple[int, ...]
    ) -> tuple[Tensor, Tensor, int, tuple[int, ...]]:
        """From the occupied cells of one cloud to those of the windows. Some lie in several."""
        step = self.grid.shape_zyx[2] // shape_zyx[2]
        columns, rows = (length // step for length in self.size)
        x, y = (cells[:, 3 - axis] - self.origins[:, axis, None] // step for axis in range(2))
        window, cell = ((x >= 0) & (x < columns) & (y >= 0) & (y < rows)).nonzero().unbind(1)
        own = torch.stack([window, cells[cell, 1], y[window, cell], x[window, cell]], dim=1)
        return features.index_select(0, cell), own, len(self.origins), (shape_zyx[0], rows, columns)

    def step(self, features: Tensor) -> int:
        """The voxels to a cell of some map of the windows."""
        return self.size[0] // features.shape[3]

    def tightened(self, features: Tensor, halo: int) -> tuple[Tensor, "Windows"]:
        """A patch of the map for each object, if that is less: what is near it, and a halo."""
        (cells, on_map), step = self.near(features, halo), self.step(features)
        if cells.numel() >= len(features) * features.shape[2:].numel():
            return features, self
        side, rows = math.isqrt(cells.shape[1]), self.rows(features, cells) * on_map[..., None]
        origins = ((self.centres / step).floor().long() - side // 2) * step
        each = torch.arange(len(cells), device=cells.device)
        tight = replace(self, origins=origins, size=(side * step, side * step), window=each)
        return rows.unflatten(1, (side, side)).permute(0, 3, 1, 2), tight

    def rows(self, features: Tensor, cells: Tensor) -> Tensor:
        """`(objects, cells, channels)`, for cells of each object's own window."""
        index = self.window[:, None] * features.shape[2:].numel() + cells
        return cell_rows(features).index_select(0, index.flatten()).unflatten(0, cells.shape)

    def near(self, features: Tensor, halo: int = 0) -> tuple[Tensor, Tensor]:
        """Per object, the cells of a square around it on its window's map, and which are on it."""
        step, (rows, columns) = self.step(features), features.shape[2:]
        reach = halo + round(_NEAR_M / (step * self.grid.voxel_m[0]))
        offsets = torch.arange(-reach, reach + 1, device=features.device)
        x, y = ((self.centres - self.origins[self.window]) / step).floor().long().T[
            :, :, None
        ] + offsets
        on_map = ((y >= 0) & (y < rows))[:, :, None] & ((x >= 0) & (x < columns))[:, None]
        cells = y.clamp(0, rows - 1)[:, :, None] * columns + x.clamp(0, columns - 1)[:, None]
        return cells.flatten(1), on_map.flatten(1)


def best_near(logits: Tensor, on_map: Tensor) -> tuple[Tensor, Tensor]:
    """From `(objects, cells, ...)`, each object's best few and their flat places."""
    flat = logits.masked_fill(~on_map.view(*on_map.shape, *[1] * (logits.dim() - 2)), -50).flatten(
        1
    )
    best, place = flat.topk(min(_CANDIDATES_PER_OBJECT, flat.shape[1]), dim=1)
    return best, place


def whole_map_cells(
    features: Tensor, cloud: Tensor, cell: Tensor, windows: Windows | None
) -> tuple[Tensor, tuple[int, int]]:
    """Some cells' x and y on the map of the whole grid, and that map's columns and rows."""
    rows, columns = features.shape[2:]
    xy = torch.stack([cell % columns, cell // columns], dim=-1)
    if windows is None:
        return xy, (columns, rows)
    step, (_, all_rows, all_columns) = windows.step(features), windows.grid.shape_zyx
    return xy + windows.origins[cloud] // step, (all_columns // step, all_rows // step)


def _laid_out(corners: Array, size: Array, whole: Array) -> tuple[Array, Array, Array]:
    """The windows' origins and size, and each object's window."""
    origins, window = np.unique(corners, axis=0, return_inverse=True)
    low, high = corners.min(axis=0), corners.max(axis=0) + size
    if (high - low).prod() > _MAX_SHARE * whole.prod():
        low, high = 0 * low, whole
    if (high - low).prod() <= len(origins) * size.prod():
        origins, size, window = low[None], high - low, 0 * window
    return origins, size, window.reshape(-1)
