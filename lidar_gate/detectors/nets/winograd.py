"""A 3 x 3 convolution over a list of cells, by Winograd's F(2 x 2, 3 x 3).

Four outputs take 16 products in place of 36. The sums before and after them are weighted gathers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from lidar_gate.arrays import Array
from lidar_gate.detectors.nets.layers import multiply
from lidar_gate.geometry.constants import constant

_INPUT = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_KERNEL = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
_OUTPUT = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])
_PRODUCTS = 16
_CPU_BLOCK_SQUARES = 600
_MAX_SIDE = 1 << 20


class _Sums(NamedTuple):
    """Per row of the result, the rows that it adds up, and their weights."""

    rows: Tensor
    weights: Tensor

    @classmethod
    def transforming(cls, squares: Tensor, along_one_axis: Array) -> "_Sums":
        """`squares` gives the 16 rows of each."""
        matrix = np.kron(along_one_axis, along_one_axis)
        columns = matrix.nonzero()[1].reshape(len(matrix), -1)
        weights = squares.new_tensor(np.take_along_axis(matrix, columns, 1), dtype=torch.float32)
        rows = squares.index_select(1, squares.new_tensor(columns).flatten())
        return cls(rows.view(-1, columns.shape[1]), weights.repeat(len(squares), 1))

    def of(self, features: Tensor) -> Tensor:
        return embedding_bag(self.rows, features, mode="sum", per_sample_weights=self.weights)


@dataclass(frozen=True)
class Winograd:
    blocks: list[tuple[_Sums, _Sums]]
    """Before and after the products."""
    place: Tensor
    """Of each cell, among the squares' outputs."""

    @classmethod
    def over(cls, x: Tensor, y: Tensor, find: Callable[[Tensor, Tensor], Tensor]) -> "Winograd":
        """`find` gives the rows of the cells at some x and y, or `len(x)` where there is none."""
        keys = (y // 2) * _MAX_SIDE + x // 2 + _MAX_SIDE // 2
        keys, square = keys.unique(return_inverse=True)
        reach, corners = torch.arange(-1, 3, device=x.device), keys[:, None, None]
        left, top = 2 * (corners % _MAX_SIDE) - _MAX_SIDE, 2 * (corners // _MAX_SIDE)
        squares, blocks = find(left + reach, top + reach[:, None]).flatten(1), []
        for block in squares.chunk(1 + len(squares) // _CPU_BLOCK_SQUARES if x.is_cpu else 1):
            products = torch.arange(block.numel(), device=x.device).view_as(block)
            blocks.append(
                (_Sums.transforming(block, _INPUT), _Sums.transforming(products, _OUTPUT))
            )
        return cls(blocks, 4 * square + y % 2 * 2 + x % 2)

    @property
    def reversed(self) -> "Winograd":
        return self

    def products(self, features: Tensor, weight: Tensor) -> Tensor:
        outputs, positions, inputs = weight.shape
        by_position = weight.transpose(0, 1).reshape(positions, -1)
        along_one_axis = constant(_KERNEL, weight)
        kernels = (along_one_axis.kron(along_one_axis) @ by_position).view(-1, inputs)
        features, parts = pad(features, (0, 0, 0, 1)), []
        for before, after in self.blocks:
            products = multiply(
                before.of(features).view(-1, _PRODUCTS * inputs), kernels, _PRODUCTS
            )
            parts.append(after.of(products.reshape(-1, outputs)))
        return torch.cat(parts).index_select(0, self.place)
