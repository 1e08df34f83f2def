"""The 2D backbones: SECOND's, and PillarNeSt's ConvNeXt."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lidar_gate.detectors.nets.layers import BACKBONE_EPS, conv_norm
from lidar_gate.detectors.specs import ConvNextSpec, SecondSpec

_CONVNEXT_OUTPUTS = 3
# A block keeps five times its input for the backward pass. Above this it computes that again.
_MAX_KEPT_VALUES = 20_000_000


class Second(nn.Module):
    def __init__(self, spec: SecondSpec, inputs: int) -> None:
        super().__init__()
        self.widths = spec.widths
        self.blocks = nn.ModuleList()
        for width, depth, stride in zip(spec.widths, spec.depths, spec.strides, strict=True):
            layers = [*conv_norm(inputs, width, stride=stride, eps=BACKBONE_EPS)]
            for _ in range(depth):
                layers += conv_norm(width, width, eps=BACKBONE_EPS)
            self.blocks.append(nn.Sequential(*layers))
            inputs = width

    def forward(self, canvas: Tensor) -> list[Tensor]:
        levels = []
        for block in self.blocks:
            canvas = block(canvas)
            levels.append(canvas)
        return levels


class _ChannelNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class _ConvNextBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise_conv = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.norm = nn.LayerNorm(width, eps=1e-6)
        self.pointwise_conv1 = nn.Linear(width, 4 * width)
        self.pointwise_conv2 = nn.Linear(4 * width, width)
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, features: Tensor) -> Tensor:
        if features.requires_grad and features.numel() > _MAX_KEPT_VALUES:
            return features + checkpoint(self._change, features, use_reentrant=False)
        return features + self._change(features)

    def _change(self, features: Tensor) -> Tensor:
        hidden = self.pointwise_conv1(self.norm(self.depthwise_conv(features).permute(0, 2, 3, 1)))
        return (self.pointwise_conv2(nn.functional.gelu(hidden)) * self.gamma).permute(0, 3, 1, 2)


class ConvNext(nn.Module):
    def __init__(self, spec: ConvNextSpec) -> None:
        super().__init__()
        self.widths = spec.widths[-_CONVNEXT_OUTPUTS:]
        self.bias = nn.Parameter(torch.zeros(3))  # Never used, but the published files hold it.
        self.downsample_layers = nn.ModuleList([nn.Identity()])
        for inputs, width in pairwise(spec.widths):
            halve = nn.Conv2d(inputs, width, 2, stride=2)
            self.downsample_layers.append(nn.Sequential(_ChannelNorm(inputs, eps=1e-5), halve))
        self.stages = nn.ModuleList(
            nn.Sequential(*(_ConvNextBlock(width) for _ in range(blocks)))
            for width, blocks in zip(spec.widths, spec.blocks, strict=True)
        )
        for stage, width in list(enumerate(spec.widths))[-_CONVNEXT_OUTPUTS:]:
            self.add_module(f"norm{stage}", _ChannelNorm(width, eps=1e-6))

    def forward(self, canvas: Tensor) -> list[Tensor]:
        levels = []
        for stage, (halve, blocks) in enumerate(
            zip(self.downsample_layers, self.stages, strict=True)
        ):
            canvas = blocks(halve(canvas))
            if norm := getattr(self, f"norm{stage}", None):
                levels.append(norm(canvas))
        return levels
