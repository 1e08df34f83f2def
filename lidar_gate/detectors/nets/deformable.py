"""A transformer decoder whose queries sample a few points of each level (Deformable DETR's)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lidar_gate.detectors.specs import FocalHeadSpec
from lidar_gate.geometry.constants import constant

LEVELS = 3


def sample(level: Tensor, xy: Tensor) -> Tensor:
    """`(B, C, H, W)` at `(B, Q, P, 2)` places from -1 to 1, as `(B, C, Q, P)`."""
    return nn.functional.grid_sample(level, xy, align_corners=False)


class PositionEmbedding(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(2 * width, width), nn.Linear(width, width)])
        self._frequencies = width // 2

    def forward(self, unit_xy: Tensor) -> Tensor:
        """From places between 0 and 1."""
        exponents = torch.arange(self._frequencies, device=unit_xy.device) / self._frequencies
        angles = math.tau * unit_xy.flip(-1)[..., None] / 10000**exponents
        code = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-3)
        return self.layers[1](self.layers[0](code).relu_())


class _DeformableAttention(nn.Module):
    def __init__(self, spec: FocalHeadSpec) -> None:
        super().__init__()
        self._layout = spec.heads, LEVELS, spec.sample_points
        self.sampling_offsets = nn.Linear(spec.width, math.prod(self._layout) * 2)
        self.attention_weights = nn.Linear(spec.width, math.prod(self._layout))
        self.value_proj = nn.Linear(spec.width, spec.width)
        self.output_proj = nn.Linear(spec.width, spec.width)

    def forward(self, queries: Tensor, unit_xy: Tensor, levels: Sequence[Tensor]) -> Tensor:
        """`levels` are `(B, H, W, C)`."""
        heads = self._layout[0]
        offsets = self.sampling_offsets(queries).unflatten(2, (*self._layout, 2))
        weights = self.attention_weights(queries).unflatten(2, (heads, -1)).softmax(dim=3)
        samples = []
        for number, level in enumerate(levels):
            values = self.value_proj(level).permute(0, 3, 1, 2).unflatten(1, (heads, -1))
            size = constant((level.shape[2], level.shape[1]), level)
            places = unit_xy[:, :, None, None] + offsets[:, :, :, number] / size
            samples.append(
                sample(values.flatten(0, 1), 2 * places.transpose(1, 2).flatten(0, 1) - 1)
            )
        mixed = (torch.cat(samples, dim=3) * weights.transpose(1, 2).flatten(0, 1)[:, None]).sum(3)
        return self.output_proj(mixed.unflatten(0, (-1, heads)).flatten(1, 2).transpose(1, 2))


class _SelfAttention(nn.Module):
    def __init__(self, spec: FocalHeadSpec) -> None:
        super().__init__()
        self.attn = nn.MultiheadAttention(spec.width, spec.heads, batch_first=True)

    def forward(self, placed: Tensor, queries: Tensor) -> Tensor:
        return self.attn(placed, placed, queries, need_weights=False)[0]


class _FeedForward(nn.Module):
    def __init__(self, spec: FocalHeadSpec) -> None:
        super().__init__()
        widen = nn.Sequential(nn.Linear(spec.width, spec.ffn_width), nn.ReLU(inplace=True))
        self.layers = nn.Sequential(widen, nn.Linear(spec.ffn_width, spec.width))

    def forward(self, queries: Tensor) -> Tensor:
        return self.layers(queries)


class _DecoderLayer(nn.Module):
    def __init__(self, spec: FocalHeadSpec) -> None:
        super().__init__()
        self.attentions = nn.ModuleList([_SelfAttention(spec), _DeformableAttention(spec)])
        self.ffns = nn.ModuleList([_FeedForward(spec)])
        self.norms = nn.ModuleList(nn.LayerNorm(spec.width) for _ in range(3))

    def forward(
        self, queries: Tensor, position: Tensor, unit_xy: Tensor, levels: Sequence[Tensor]
    ) -> Tensor:
        queries = self.norms[0](queries + self.attentions[0](queries + position, queries))
        queries = self.norms[1](queries + self.attentions[1](queries + position, unit_xy, levels))
        return self.norms[2](queries + self.ffns[0](queries))


class Decoder(nn.Module):
    def __init__(self, spec: FocalHeadSpec) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_DecoderLayer(spec) for _ in range(spec.layers))

    def forward(
        self, queries: Tensor, position: Tensor, unit_xy: Tensor, levels: Sequence[Tensor]
    ) -> Tensor:
        for layer in self.layers:
            queries = layer(queries, position, unit_xy, levels)
        return queries
