"""Sparse 3D convolution from gathers and matrix products, on any device and in both directions."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.backends import mkldnn

from lidar_gate.detectors.nets.layers import cell_rows

Zyx = tuple[int, int, int]
# Up to this size, a table of every cell is quicker than a search among the active ones.
_MAX_TABLE_CELLS = 6_000_000
_WIDE, _ROW_STEP, _ROWS_PER_BLOCK = 32, 256, 2048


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

        volume = depth * rows * columns * (1 + int(self.cells[-1, 0]) if len(self.cells) else 1)
        if volume <= _MAX_TABLE_CELLS:
            margin = (rows + 1) * columns + 1
            table = keys.new_full((volume + margin,), len(self.cells), dtype=torch.int32)
            table[keys[:-1] + margin] = torch.arange(len(self.cells), device=keys.device).int()
            offsets = new([line + x + margin for line in lines for x in range(window.kernel[2])])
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


@dataclass(frozen=True)
class Wiring:
    sources: Tensor
    """Per output and kernel position, the input that it reads, or `inputs` for none."""
    inputs: int
    is_symmetric: bool = False
    _scratch: dict[object, Tensor] = field(default_factory=dict)
    """Kept from layer to layer, since fresh memory costs as much as the products in it."""

    @cached_property
    def reversed(self) -> "Wiring":
        """From the other side, with the kernel's positions in reverse."""
        if self.is_symmetric:
            return self
        outputs, positions = self.sources.shape
        output = torch.arange(outputs, device=self.sources.device)[:, None].expand(-1, positions)
        table = self.sources.new_full((self.inputs + 1, positions), outputs)
        return Wiring(table.scatter_(0, self.sources.flip(1), output)[:-1], outputs)

    @cached_property
    def pairs(self) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
        """Most positions read nothing, so only the real pairs are computed.

        Per position its inputs; and by output, the pairs' places in that list and where each
        output's begin.
        """
        output, position = (self.sources < self.inputs).nonzero().unbind(1)
        by_position = position.to(torch.uint8).argsort(stable=True)
        places = torch.empty_like(output).scatter_(
            0, by_position, torch.arange(len(output), device=output.device)
        )
        inputs = self.sources.take((output * self.sources.shape[1] + position)[by_position])
        sizes = position.bincount(minlength=self.sources.shape[1]).tolist()
        counts = output.bincount(minlength=len(self.sources))
        return inputs.split(sizes), places, counts.cumsum(0) - counts

    def convolve(self, features: Tensor, weight: Tensor) -> Tensor:
        inputs, places, starts = self.pairs
        if (key := (weight.shape[2], weight.dtype)) not in self._scratch:
            self._scratch[key] = features.new_empty(len(places), weight.shape[2])
        products = self._scratch[key]
        parts = products.split(list(map(len, inputs)))
        for rows, matrix, part in zip(inputs, weight, parts, strict=True):
            _multiply(features, rows, matrix, part)
        return nn.functional.embedding_bag(places, products, starts, mode="sum")


def _multiply(features: Tensor, rows: Tensor, matrix: Tensor, out: Tensor) -> None:
    is_large = len(rows) >= _ROW_STEP and len(matrix) >= _WIDE
    if not (
        is_large and features.is_cpu and features.dtype == torch.float32 and mkldnn.is_available()
    ):
        torch.mm(features.index_select(0, rows), matrix, out=out)
        return
    # oneDNN is twice as quick as BLAS on some CPUs, but compiles anew for each size.
    kernel = matrix.T.contiguous()[:, :, None, None]
    for block, part in zip(rows.split(_ROWS_PER_BLOCK), out.split(_ROWS_PER_BLOCK), strict=True):
        padded = features.index_select(0, nn.functional.pad(block, (0, -len(block) % _ROW_STEP)))
        image = padded.view(1, -1, _ROW_STEP, len(matrix)).permute(0, 3, 1, 2)
        product = torch.mkldnn_convolution(image, kernel, None, (0, 0), (1, 1), (1, 1), 1)
        part.copy_(cell_rows(product)[: len(block)])


class _Convolve(torch.autograd.Function):
    """The backward pass is a convolution too, so nothing that was gathered is kept."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, wiring: Wiring) -> Tensor:
        ctx.wiring = wiring
        ctx.save_for_backward(weight, features if weight.requires_grad else None)
        return wiring.convolve(features, weight)

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor, Tensor | None, None]:
        (weight, features), wiring, to_weight = ctx.saved_tensors, ctx.wiring, None
        if features is not None:
            by_position = zip(wiring.pairs[0], (wiring.sources < wiring.inputs).T, strict=True)
            to_weight = torch.stack([features[i].T @ outputs[0][read] for i, read in by_position])
        return wiring.reversed.convolve(outputs[0], weight.flip(0).transpose(1, 2)), to_weight, None


class SparseConv(nn.Module):
    def __init__(self, inputs: int, width: int, kernel: Zyx = (3, 3, 3)) -> None:
        super().__init__()
        # (kz, ky, kx, in, out), as mmcv and spconv 1 store it.
        self.weight = nn.Parameter(torch.empty(*kernel, inputs, width))
        bound = (math.prod(kernel) * inputs) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, features: Tensor, wiring: Wiring) -> Tensor:
        return _Convolve.apply(features, self.weight.flatten(0, 2), wiring)

    @torch.no_grad()
    def absorb(self, norm: nn.BatchNorm1d) -> nn.Module:
        """Takes a frozen norm's scale into the weights, and gives what is left of that norm."""
        assert norm.running_mean is not None
        assert norm.running_var is not None
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        self.weight.mul_(scale)
        return _Shift(norm.bias - scale * norm.running_mean)


class _Shift(nn.Module):
    def __init__(self, bias: Tensor) -> None:
        super().__init__()
        self.bias = nn.Parameter(bias)

    def forward(self, features: Tensor) -> Tensor:
        return features.add_(self.bias)
