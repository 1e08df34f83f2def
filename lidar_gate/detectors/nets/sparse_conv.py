"""Sparse 3D convolution from gathers and matrix products, on any device and in both directions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

Zyx = tuple[int, int, int]
# How much is gathered at once: what stays in a CPU's cache, and what keeps a GPU busy.
_VALUES_PER_BLOCK = {"cpu": 1 << 18, "cuda": 1 << 26}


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

    @cached_property
    def submanifold(self) -> "Wiring":
        return self.wire(self, Window())

    def reached_by(self, window: Window) -> "Sites":
        """Every output whose window holds an active input, for windows of under two strides."""
        shape, new = window.output_shape(self.shape), self.cells.new_tensor
        padded, stride = self.cells[:, 1:] + new(window.pad), new(window.stride)
        first = ((padded - new(window.kernel)) // stride + 1).clamp(min=0)
        last = torch.minimum(padded // stride, new(shape) - 1)
        reaches = (first <= last).all(dim=1)
        z, y, x = torch.stack([first, last], dim=2)[reaches].unbind(1)
        keys = self.cells[reaches, :1] * shape[0] + z
        keys = (keys[:, :, None] * shape[1] + y[:, None]).flatten(1)
        keys = (keys[:, :, None] * shape[2] + x[:, None]).unique()
        plane = shape[1] * shape[2]
        cloud, z = keys // (plane * shape[0]), keys // plane % shape[0]
        return Sites(
            torch.stack([cloud, z, keys // shape[2] % shape[1], keys % shape[2]], 1), shape
        )

    def wire(self, outputs: "Sites", window: Window) -> "Wiring":
        # Keys leave a border of one cell, so that no window wraps round to another row or cloud.
        depth, rows, columns = (size + 2 for size in self.shape)
        new = self.cells.new_tensor
        weights = new([depth * rows * columns, rows * columns, columns, 1])
        keys = torch.cat([(self.cells * weights).sum(dim=1), new([1 << 62])])
        corners = (
            (outputs.cells * new((1, *window.stride)) - new((0, *window.pad))) * weights
        ).sum(1)
        lines = [
            (z * rows + y) * columns
            for z in range(window.kernel[0])
            for y in range(window.kernel[1])
        ]

        # Cells that follow each other in x also do so in the list, so one search serves a line.
        wanted = corners[:, None] + new(lines)
        found, sources = torch.searchsorted(keys, wanted), []
        for x in range(window.kernel[2]):
            hit = keys.take(found) == wanted + x
            sources.append(torch.where(hit, found, len(self.cells)))
            found = found + hit
        return Wiring(torch.stack(sources, dim=2).flatten(1), len(self.cells))


@dataclass(frozen=True)
class Wiring:
    sources: Tensor
    """Per output and kernel position, the input that it reads, or `inputs` for none."""
    inputs: int

    @cached_property
    def readers(self) -> Tensor:
        """The same from the other side: per input and kernel position, the output that reads it."""
        outputs, positions = self.sources.shape
        output = torch.arange(outputs, device=self.sources.device)[:, None].expand(-1, positions)
        table = self.sources.new_full((self.inputs + 1, positions), outputs)
        return table.scatter_(0, self.sources, output)[:-1]


def _windows(rows: Tensor, table: Tensor) -> Iterator[Tensor]:
    """What each line of the table reads, as one long row, a block of lines at a time."""
    padded, width = nn.functional.pad(rows, (0, 0, 0, 1)), table.shape[1] * rows.shape[1]
    for block in table.split(max(1, _VALUES_PER_BLOCK[rows.device.type] // width)):
        yield padded.index_select(0, block.flatten()).view(len(block), width)


class _Convolve(torch.autograd.Function):
    """The backward pass is a gather too, so the gathered rows, 27 times the input, are not kept."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, wiring: Wiring) -> Tensor:
        ctx.wiring = wiring
        ctx.save_for_backward(weight, features if weight.requires_grad else None)
        matrix = weight.flatten(0, 1)
        return torch.cat([block @ matrix for block in _windows(features, wiring.sources)])

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor, Tensor | None, None]:
        weight, features = ctx.saved_tensors
        matrix = weight.transpose(1, 2).flatten(0, 1)
        to_features, to_matrix, done = [], torch.zeros_like(matrix), 0
        for block in _windows(outputs[0], ctx.wiring.readers):
            to_features.append(block @ matrix)
            if features is not None:
                to_matrix.addmm_(block.T, features[done : done + len(block)])
            done += len(block)
        to_weight = to_matrix.unflatten(0, (len(weight), -1)).transpose(1, 2)
        return torch.cat(to_features), None if features is None else to_weight, None


class SparseConv(nn.Module):
    def __init__(self, inputs: int, width: int, kernel: Zyx = (3, 3, 3)) -> None:
        super().__init__()
        # (kz, ky, kx, in, out), as mmcv and spconv 1 store it.
        self.weight = nn.Parameter(torch.empty(*kernel, inputs, width))
        bound = (math.prod(kernel) * inputs) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, features: Tensor, wiring: Wiring) -> Tensor:
        return _Convolve.apply(features, self.weight.flatten(0, 2), wiring)
