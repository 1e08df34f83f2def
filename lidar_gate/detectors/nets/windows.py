"""Windows of the bird's-eye grid around some objects, which a search looks at in place of it all.

The points keep their true positions and cells. Only the canvas is cut up, into a batch of windows.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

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

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Squares:
    """What is to be seen of the grid around each object. On the host, as x and y in voxels."""

    grid: Grid
    stride: int
    """The side of a tile, which is a cell of the network's coarsest map."""
    centres: Array
    low: Array
    high: Array

    @classmethod
    def around(cls, centres_m: Array, grid: Grid, stride: int, side: int) -> "Squares":
        """At whole tiles, and on the grid."""
        centres, whole = (centres_m - grid.min_m[:2]) / grid.voxel_m[0], grid.shape_zyx[:0:-1]
        size = np.minimum(side, whole)
        low = ((centres - size / 2) / stride).round().astype(int) * stride
        low = low.clip(0, (whole - size) // stride * stride)
        return cls(grid, stride, centres, low, low + size)

    def reach(self, step: int, halo: int) -> int:
        """In cells of `step` voxels, how far around an object a head reads."""
        return halo + round(_NEAR_M / (step * self.grid.voxel_m[0]))

    def narrowed(self, step: int, halo: int) -> "Squares":
        cell, reach = (self.centres // step).astype(int), self.reach(step, halo)
        low = np.maximum((cell - reach) * step // self.stride * self.stride, self.low)
        high = ((cell + reach + 1) * step).clip(self.low, self.high)
        return Squares(self.grid, self.stride, self.centres, low, high)

    def tiles_under(self, low: Array, high: Array) -> Array:
        """Per row and column of the grid's tiles, whether one of some rectangles touches it."""
        touched = np.zeros(-(-np.array(self.grid.shape_zyx[1:]) // self.stride), dtype=bool)
        for x0, y0, x1, y1 in np.hstack([low // self.stride, -(-high // self.stride)]).tolist():
            touched[y0:y1, x0:x1] = True
        return touched


@dataclass(frozen=True)
class Windows:
    squares: Squares
    origins: Tensor
    """Per window, x and y of its first cell. Lengths are in voxels."""
    size: tuple[int, int]
    window: Tensor
    """Per object, like `labels`."""
    labels: Tensor
    covered: Tensor
    """Per row and column of the grid's tiles, whether it lies in a window."""
    _known: dict[object, Any] = field(default_factory=dict, init=False)

    @classmethod
    def over(cls, squares: Squares, labels: Tensor) -> "Windows":
        """One for each square, or one for all if that is less."""
        origins, size, window = _laid_out(squares)
        covered = labels.new_tensor(squares.tiles_under(origins, origins + size), dtype=torch.bool)
        new, (width, height) = labels.new_tensor, size.tolist()
        return cls(squares, new(origins), (width, height), new(window), labels, covered)

    @property
    def grid(self) -> Grid:
        return self.squares.grid

    @property
    def area(self) -> int:
        return len(self.origins) * math.prod(self.size)

    @cached_property
    def centres(self) -> Tensor:
        return self.labels.new_tensor(self.squares.centres, dtype=torch.float32)

    def once(self, key: object, make: Callable[[], _Value]) -> _Value:
        """A search keeps its windows for many steps."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def joined(self) -> AbstractContextManager[object]:
        """What the 2D layers must run under."""
        return nullcontext()

    def step(self, features: Tensor) -> int:
        """The voxels to a cell of some map of the windows."""
        return self.size[0] // features.shape[3]

    def place(self, x: Tensor, y: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """The cells of a window's map at some offsets from its origin, and which are on it."""
        columns, rows = (length // step for length in self.size)
        on_map = ((y >= 0) & (y < rows)) & ((x >= 0) & (x < columns))
        return y.clamp(0, rows - 1) * columns + x.clamp(0, columns - 1), on_map

    def on_grid(self, window: Tensor, xy: Tensor, step: int) -> Tensor:
        """From x and y on some windows' maps to the same on the whole grid's."""
        return xy + self.origins[window] // step

    def crop(self, cloud: Tensor) -> Tensor:
        tile_m, (rows, columns) = self.squares.stride * self.grid.voxel_m[0], self.covered.shape
        x, y = (
            ((cloud.detach()[:, axis] - self.grid.min_m[axis]) / tile_m).clamp(0, count - 1).long()
            for axis, count in enumerate((columns, rows))
        )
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

    def tightened(self, features: Tensor, halo: int) -> tuple[Tensor, "Windows"]:
        """Plain windows of the map: a patch for each object, if that is less."""
        step = self.step(features)
        side = step * (2 * self.squares.reach(step, halo) + 1)
        if len(self.labels) * side**2 >= self.area:
            return features, self
        return self.patches(features, halo)

    def patches(self, features: Tensor, halo: int) -> tuple[Tensor, "Windows"]:
        """Per object, what is near it, and a halo."""
        (cells, on_map), step = self.near(features, halo), self.step(features)
        side = math.isqrt(cells.shape[1])

        def windows() -> Windows:
            origins = ((self.centres / step).floor().long() - side // 2) * step
            each, size = torch.arange(len(cells), device=cells.device), (side * step, side * step)
            return Windows(self.squares, origins, size, each, self.labels, self.covered)

        rows = (self.rows(features, cells) * on_map[..., None]).unflatten(1, (side, side))
        return rows.permute(0, 3, 1, 2), self.once(("patches", step, halo), windows)

    def rows(self, features: Tensor, cells: Tensor) -> Tensor:
        """`(objects, cells, channels)`, for cells of each object's own window."""
        index = self.window[:, None] * features.shape[2:].numel() + cells
        return cell_rows(features).index_select(0, index.flatten()).unflatten(0, cells.shape)

    def near(self, features: Tensor, halo: int = 0) -> tuple[Tensor, Tensor]:
        """Per object, the cells of a square around it on its window's map, and which are on it."""
        step = self.step(features)

        def find() -> tuple[Tensor, Tensor]:
            reach = self.squares.reach(step, halo)
            offsets = torch.arange(-reach, reach + 1, device=features.device)
            x, y = ((self.centres - self.origins[self.window]) / step).floor().long().T[..., None]
            cells, on_map = self.place((x + offsets)[:, None], (y + offsets)[..., None], step)
            return cells.flatten(1), on_map.flatten(1)

        return self.once(("near", step, halo), find)


def best_near(logits: Tensor, on_map: Tensor) -> tuple[Tensor, Tensor]:
    """From `(objects, cells, ...)`, each object's best few and their flat places."""
    off_map = ~on_map.view(*on_map.shape, *[1] * (logits.dim() - 2))
    flat = logits.masked_fill(off_map, -50).flatten(1)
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
    return windows.on_grid(cloud, xy, step), (all_columns // step, all_rows // step)


def _laid_out(squares: Squares) -> tuple[Array, Array, Array]:
    """The windows' origins and size, and each object's window."""
    origins, window = np.unique(squares.low, axis=0, return_inverse=True)
    size, whole = squares.high[0] - squares.low[0], np.array(squares.grid.shape_zyx[:0:-1])
    low, high = squares.low.min(axis=0), squares.high.max(axis=0)
    if (high - low).prod() > _MAX_SHARE * whole.prod():
        low, high = 0 * low, whole
    if (high - low).prod() <= len(origins) * size.prod():
        origins, size, window = low[None], high - low, 0 * window
    return origins, size, window.reshape(-1)
