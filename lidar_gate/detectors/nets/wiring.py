"""Convolution over a list of cells, as gathers and matrix products, in both directions."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from lidar_gate.detectors.nets.layers import multiply
from lidar_gate.detectors.nets.winograd import Winograd
from lidar_gate.geometry.constants import constant

# What a CPU gathers for a block stays in its cache. A GPU's only has to fit in memory.
_CPU_BLOCK_ROWS, _GPU_BLOCK_ROWS = 512, 32768
# oneDNN compiles anew for each size, so blocks come in few.
_ROW_STEP = 256
# Per position of a 3 x 3 x 3 kernel, which of its nine planes it lies in. The last nine positions
# serve for a 3 x 3 kernel.
_PLANES = tuple(
    tuple(at == plane for at in position for plane in range(3))
    for position in product(range(3), repeat=3)
)
# The outer planes in z are most often empty, so they lead the order.
_PLANE_WEIGHTS = (256, 64, 128, 16, 32, 8, 2, 4, 1)


class _Block(NamedTuple):
    sources: Tensor
    outputs: int
    """The rows after these are padding."""
    positions: Tensor | None
    """The kernel's positions that are kept, if not all."""


@dataclass(frozen=True)
class Wiring:
    sources: Tensor
    """Per output and kernel position, the input that it reads, or `inputs` for none."""
    inputs: int
    is_symmetric: bool = False

    @cached_property
    def reversed(self) -> "Wiring":
        """From the other side, with the kernel's positions in reverse."""
        if self.is_symmetric:
            return self
        outputs, positions = self.sources.shape
        output = torch.arange(outputs, device=self.sources.device)[:, None].expand(-1, positions)
        table = self.sources.new_full((self.inputs + 1, positions), outputs)
        return Wiring(table.scatter_(0, self.sources.flip(1), output)[:-1], outputs)

    def products(self, features: Tensor, weight: Tensor) -> Tensor:
        (blocks, place), parts = self._blocks, []
        features, weight = pad(features, (0, 0, 0, 1)), weight.contiguous()
        # One for all blocks, since fresh memory costs as much as the gather into it.
        room = features.new_empty(len(blocks[0].sources) * weight.shape[1], weight.shape[2])
        for sources, outputs, positions in blocks:
            kernel = weight if positions is None else weight.index_select(1, positions)
            rows = torch.index_select(features, 0, sources.flatten(), out=room[: sources.numel()])
            parts.append(multiply(rows.view(len(sources), -1), kernel.flatten(1))[:outputs])
        return torch.cat(parts) if place is None else torch.cat(parts).index_select(0, place)

    @cached_property
    def _blocks(self) -> tuple[list[_Block], Tensor | None]:
        """And each output's place in them, if they change the order.

        Often half of the kernel's positions read nothing. With like outputs together, a block can
        leave some out. A GPU would lose more by waiting to learn which.
        """
        sources = self.sources
        if not sources.is_cpu or sources.shape[1] not in (9, 27) or not len(sources):
            rows = _CPU_BLOCK_ROWS if sources.is_cpu else _GPU_BLOCK_ROWS
            return [self._padded(each, None) for each in sources.split(rows)], None
        reads = (sources < self.inputs).float()
        planes = (reads @ constant(_PLANES[-sources.shape[1] :], reads)).clamp_(max=1)
        order = (planes @ constant(_PLANE_WEIGHTS, reads)).short().argsort(stable=True)
        blocks = []
        for outputs in order.split(_CPU_BLOCK_ROWS):
            used = reads.index_select(0, outputs).sum(dim=0).nonzero()[:, 0]
            block = sources.index_select(0, outputs)
            if 0 < len(used) < sources.shape[1]:
                blocks.append(self._padded(block.gather(1, used.expand(len(block), -1)), used))
            else:
                blocks.append(self._padded(block, None))
        numbers = torch.arange(len(order), device=order.device)
        return blocks, torch.empty_like(order).scatter_(0, order, numbers)

    def _padded(self, sources: Tensor, positions: Tensor | None) -> _Block:
        missing = -len(sources) % _ROW_STEP if len(sources) else _ROW_STEP
        padded = pad(sources, (0, 0, 0, missing), value=self.inputs) if missing else sources
        return _Block(padded, len(sources), positions)


def convolve(features: Tensor, weight: Tensor, wiring: Wiring | Winograd) -> Tensor:
    """`weight` is `(out, positions, in)`. Only a `Wiring` can train it."""
    return _Convolve.apply(features, weight, wiring)


class _Convolve(torch.autograd.Function):
    """The backward pass is a convolution too, so nothing that was gathered is kept."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, wiring: Wiring | Winograd) -> Tensor:
        ctx.wiring = wiring
        ctx.save_for_backward(weight, features if weight.requires_grad else None)
        return wiring.products(features, weight)

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor, Tensor | None, None]:
        (weight, features), wiring, to_weight = ctx.saved_tensors, ctx.wiring, None
        if features is not None:
            features = pad(features, (0, 0, 0, 1))
            by_position = [outputs[0].T @ features.index_select(0, i) for i in wiring.sources.T]
            to_weight = torch.stack(by_position, dim=1)
        return wiring.reversed.products(outputs[0], weight.flip(1).transpose(0, 2)), to_weight, None
