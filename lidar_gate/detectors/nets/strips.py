"""Overlapping windows as one strip of tiles, in which no cell is computed twice.

The tiles stand side by side, so layers whose kernels do not overlap take the strip as it is. The
first is a spare for all that lies outside, and is never read.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lidar_gate.detectors.nets.layers import cell_rows
from lidar_gate.detectors.nets.windows import Squares, Windows
from lidar_gate.detectors.nets.winograd import Winograd
from lidar_gate.detectors.nets.wiring import Wiring, convolve

# Gathering a cell's neighbours costs as much as computing this many channels.
_GATHER_WIDTH = 40
_OFF_THE_GRID = (-2, -2)


def strip_if_cheaper(windows: Windows, squares: Squares, width: int) -> "Strip | None":
    """Of some squares within the windows, for layers of some width."""
    stride, covered = squares.stride, squares.tiles_under(squares.low, squares.high)
    if (1 + _GATHER_WIDTH / width) * covered.sum() * stride**2 >= windows.area:
        return None
    tiles = np.concatenate([[_OFF_THE_GRID], np.argwhere(covered)[:, ::-1]])
    slots = np.pad(covered * covered.cumsum().reshape(covered.shape), 1)
    new, size = windows.labels.new_tensor, (len(tiles) * stride, stride)
    return Strip(
        squares,
        new([[0, 0]]),
        size,
        torch.zeros_like(windows.window),
        windows.labels,
        new(covered, dtype=torch.bool),
        new(np.ascontiguousarray(tiles)),
        new(slots),
    )


def narrowed(
    levels: list[Tensor], windows: Windows, step: int, halo: int, width: int
) -> tuple[list[Tensor], Windows]:
    """Of a backbone's levels, only what a head reads, if that is much less."""
    inner = windows.once(
        "inner", lambda: strip_if_cheaper(windows, windows.squares.narrowed(step, halo), width)
    )
    if inner is None:
        return levels, windows
    return [inner.taken_from(windows, level) for level in levels], inner


@dataclass(frozen=True)
class Strip(Windows):
    """One window, whose cells lie elsewhere on the grid."""

    tiles: Tensor
    """x and y of each on the coarsest map."""
    slots: Tensor
    """Per row and column of that map, within a border of one, its place in the strip, or 0."""

    def joined(self) -> TorchFunctionMode:
        return _Joined(self)

    def place(self, x: Tensor, y: Tensor, step: int) -> tuple[Tensor, Tensor]:
        side, (rows, columns) = self.size[1] // step, self.slots.shape
        row, column = (y // side + 1).clamp(0, rows - 1), (x // side + 1).clamp(0, columns - 1)
        slot = self.slots.take(row * columns + column)
        return (y % side * len(self.tiles) + slot) * side + x % side, slot > 0

    def on_grid(self, window: Tensor, xy: Tensor, step: int) -> Tensor:
        side = self.size[1] // step
        return self.tiles[xy[..., 0] // side] * side + xy % side

    def cut(
        self, features: Tensor, cells: Tensor, shape_zyx: tuple[int, ...]
    ) -> tuple[Tensor, Tensor, int, tuple[int, ...]]:
        step = self.grid.shape_zyx[2] // shape_zyx[2]
        columns, rows = (length // step for length in self.size)
        cell, _ = self.place(cells[:, 3], cells[:, 2], step)
        own = torch.stack([*cells[:, :2].T, cell // columns, cell % columns], dim=1)
        return features, own, 1, (shape_zyx[0], rows, columns)

    def tightened(self, features: Tensor, halo: int) -> tuple[Tensor, Windows]:
        return self.patches(features, halo)

    def taken_from(self, windows: Windows, features: Tensor) -> Tensor:
        """Each tile comes from the window of the nearest object, which saw most around it."""
        step = windows.step(features)

        def sources() -> Tensor:
            middles, new = (self.tiles[:, None] + 0.5) * self.size[1], self.tiles.new_tensor
            seen = (middles > new(windows.squares.low)) & (middles < new(windows.squares.high))
            gaps = torch.where(seen, (middles - self.centres).abs(), torch.inf)
            window = windows.window[gaps.amax(dim=2).argmin(dim=1)]
            cell, _ = windows.place(*self._cells(step, windows.origins[window]), step)
            return (window[:, None] * features.shape[2:].numel() + cell).flatten()

        return self._as_map(cell_rows(features).index_select(0, self.once(("from", step), sources)))

    def convolve(self, features: Tensor, weight: Tensor, stride: int) -> Tensor:
        """With each cell's neighbours on the grid, and zeros for those outside the strip."""
        step, kernel, cells = self.step(features), weight.shape[2], features.shape[2:].numel()

        def find(x: Tensor, y: Tensor) -> Tensor:
            cell, inside = self.place(x, y, step)
            return torch.where(inside, cell, cells)

        def wiring() -> Wiring | Winograd:
            outputs = self._cells(step * stride, self.origins)
            x, y = map(torch.flatten, torch.broadcast_tensors(*outputs))
            if (kernel, stride) == (3, 1):
                return Winograd.over(x, y, find)
            offsets = torch.arange(kernel, device=features.device) - kernel // 2
            x, y = (stride * each[:, None] + offsets for each in (x, y))
            return Wiring(find(x[:, None], y[..., None]).flatten(1), cells)

        weight = weight.permute(0, 2, 3, 1).flatten(1, 2)
        wired = self.once(("wiring", step, kernel, stride), wiring)
        return self._as_map(convolve(cell_rows(features), weight, wired))

    def _cells(self, step: int, origins: Tensor) -> tuple[Tensor, Tensor]:
        """x and y of a map's cells from some origins, in the shape `(rows, tiles, columns)`."""
        within = torch.arange(self.size[1] // step, device=origins.device)
        x, y = ((self.tiles * self.size[1] - origins) // step).T[..., None]
        return x + within, y + within[:, None, None]

    def _as_map(self, rows: Tensor) -> Tensor:
        side = math.isqrt(len(rows) // len(self.tiles))
        return rows.view(1, side, -1, rows.shape[1]).permute(0, 3, 1, 2)


class _Joined(TorchFunctionMode):
    """Lets a padded convolution of the strip read each tile's true neighbours."""

    def __init__(self, strip: Strip) -> None:
        super().__init__()
        self._strip = strip

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.conv2d:
            features, weight, bias, stride, padding = args[:5]
            if any(padding):
                return self._strip.convolve(features, weight, stride[0]) + bias[:, None, None]
        return func(*args, **(kwargs or {}))
