"""Sparse 3D convolution: the active cells, and which of them each output reads."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from lidar_gate.detectors.nets.wiring import Wiring, convolve
from lidar_gate.geometry.constants import constant

Zyx = tuple[int, int, int]
# Up to this size, a table of every cell is quicker than a search among the active ones.
_MAX_TABLE_CELLS = 6_000_000


@dataclass(frozen=True)
class Window:
    kernel: Zyx = (3, 3, 3)
    stride: Zyx = (1, 1, 1)
    pad: Zyx = (1, 1, 1)

    def output_shape(self, shape: Zyx) -> Zyx:
        axes = zip(shape, self.kernel, self.stride, self.pad, strict=True)
        z, y, x = ((size + 2 * pad - kernel) // stride + 1 for size, kernel, stride, pad in axes)
        return z, y, x


@dataclass(frozen=True)
class Sites:
    """The active cells of a batch."""

    cells: Tensor
    """Rows of cloud, z, y, x, in rising order."""
    shape: Zyx
    clouds: int

    @cached_property
    def submanifold(self) -> "Wiring":
        return self.wire(self, Window())

    def reached_by(self, window: Window) -> "Sites":
        """Every output whose window holds an active input, for windows of under two strides."""
        shape, new = window.output_shape(self.shape), partial(constant, like=self.cells)
        padded, stride = self.cells[:, 1:] + new(window.pad), new(window.stride)
        first = ((padded - new(window.kernel)) // stride + 1).clamp(min=0)
        last = torch.minimum(padded // stride, new(shape) - 1)
        reaches = (first <= last).all(dim=1).nonzero()[:, 0]
        z, y, x = torch.stack([first, last], dim=2)[reaches].unbind(1)
        keys = self.cells[reaches, :1] * shape[0] + z
        keys = (keys[:, :, None] * shape[1] + y[:, None]).flatten(1)
        keys = (keys[:, :, None] * shape[2] + x[:, None]).unique()
        plane = shape[1] * shape[2]
        cloud, z = keys // (plane * shape[0]), keys // plane % shape[0]
        return Sites(
            torch.stack([cloud, z, keys // shape[2] % shape[1], keys % shape[2]], 1),
            shape,
            self.clouds,
        )

    def wire(self, outputs: "Sites", window: Window) -> "Wiring":
        # Keys leave a border of one cell, so that no window wraps round to another row or cloud.
        depth, rows, columns = (size + 2 for size in self.shape)
        new = partial(constant, like=self.cells)
        weights = new((depth * rows * columns, rows * columns, columns, 1))
        keys = torch.cat([(self.cells * weights).sum(dim=1), new((1 << 62,))])
        corners = (
            (outputs.cells * new((1, *window.stride)) - new((0, *window.pad))) * weights
        ).sum(1)
        lines = tuple(
            (z * rows + y) * columns
            for z in range(window.kernel[0])
            for y in range(window.kernel[1])
        )

        volume = depth * rows * columns * self.clouds
        if volume <= _MAX_TABLE_CELLS:
            margin = (rows + 1) * columns + 1
            table = keys.new_full((volume + margin,), len(self.cells), dtype=torch.int32)
            table[keys[:-1] + margin] = torch.arange(len(self.cells), device=keys.device).int()
            offsets = new(
                tuple(line + x + margin for line in lines for x in range(window.kernel[2]))
            )
            return Wiring(
                table.take(corners[:, None] + offsets).long(), len(self.cells), outputs is self
            )

        # Cells that follow each other in x also do so in the list, so one search serves a line.
        wanted = corners[:, None] + new(lines)
        found, sources = torch.searchsorted(keys, wanted), []
        for x in range(window.kernel[2]):
            hit = keys.take(found) == wanted + x
            sources.append(torch.where(hit, found, len(self.cells)))
            found = found + hit
        return Wiring(torch.stack(sources, dim=2).flatten(1), len(self.cells), outputs is self)


class SparseConv(nn.Module):
    def __init__(self, inputs: int, width: int, kernel: Zyx = (3, 3, 3)) -> None:
        super().__init__()
        # (kz, ky, kx, in, out), as mmcv and spconv 1 store it.
        self.weight = nn.Parameter(torch.empty(*kernel, inputs, width))
        bound = (math.prod(kernel) * inputs) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, features: Tensor, wiring: Wiring) -> Tensor:
        return convolve(features, self.weight.flatten(0, 2).permute(2, 0, 1), wiring)

    @torch.no_grad()
    def absorb(self, norm: nn.BatchNorm1d) -> nn.Module:
        """Takes a frozen norm's scale into the weights, and gives what is left of that norm."""
        assert norm.running_mean is not None
        assert norm.running_var is not None
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        # Stored as the products read it.
        self.weight.data = (self.weight * scale).movedim(4, 0).contiguous().movedim(0, 4)
        return _Shift(norm.bias - scale * norm.running_mean)


class _Shift(nn.Module):
    def __init__(self, bias: Tensor) -> None:
        super().__init__()
        self.bias = nn.Parameter(bias)

    def forward(self, features: Tensor) -> Tensor:
        return features.add_(self.bias)
