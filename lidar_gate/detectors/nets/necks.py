"""The necks, which bring a backbone's levels together."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lidar_gate.detectors.nets.layers import BACKBONE_EPS, conv_norm
from lidar_gate.detectors.specs import FpnSpec, SecondFpnSpec


class SecondFpn(nn.Module):
    def __init__(self, spec: SecondFpnSpec, inputs: Sequence[int]) -> None:
        super().__init__()
        self.width = spec.width * len(inputs)
        self.deblocks = nn.ModuleList()
        for width, factor in zip(inputs, spec.factors, strict=True):
            transposed = factor > 1 or (factor == 1 and spec.transposes_at_1)
            kind, size = (nn.ConvTranspose2d, factor) if transposed else (nn.Conv2d, 1 / factor)
            conv = kind(width, spec.width, round(size), round(size), bias=False)
            norm = nn.BatchNorm2d(spec.width, BACKBONE_EPS)
            self.deblocks.append(nn.Sequential(conv, norm, nn.ReLU(inplace=True)))

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        resized = [block(level) for block, level in zip(self.deblocks, levels, strict=True)]
        return torch.cat(resized, dim=1)


class Fpn(nn.Module):
    def __init__(self, spec: FpnSpec, inputs: Sequence[int]) -> None:
        super().__init__()
        self.width = width = spec.width
        self.lateral_convs = nn.ModuleList(conv_norm(n, width, 1, eps=BACKBONE_EPS) for n in inputs)
        self.fpn_convs = nn.ModuleList(conv_norm(width, width, eps=BACKBONE_EPS) for _ in inputs)

    def forward(self, levels: Sequence[Tensor]) -> list[Tensor]:
        merged = [conv(level) for conv, level in zip(self.lateral_convs, levels, strict=True)]
        for fine in reversed(range(len(merged) - 1)):
            merged[fine] = merged[fine] + nn.functional.interpolate(
                merged[fine + 1], scale_factor=2
            )
        return [conv(level) for conv, level in zip(self.fpn_convs, merged, strict=True)]
