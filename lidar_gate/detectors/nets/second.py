"""SECOND's 2D backbone and its neck."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lidar_gate.detectors.specs import SecondFpnSpec, SecondSpec


def _with_norm(conv: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [conv, nn.BatchNorm2d(conv.out_channels, eps=1e-3), nn.ReLU(inplace=True)]


class Second(nn.Module):
    def __init__(self, spec: SecondSpec, inputs: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        for width, depth, stride in zip(spec.widths, spec.depths, spec.strides, strict=True):
            layers = _with_norm(nn.Conv2d(inputs, width, 3, stride, padding=1, bias=False))
            for _ in range(depth):
                layers += _with_norm(nn.Conv2d(width, width, 3, padding=1, bias=False))
            self.blocks.append(nn.Sequential(*layers))
            inputs = width

    def forward(self, canvas: Tensor) -> list[Tensor]:
        levels = []
        for block in self.blocks:
            canvas = block(canvas)
            levels.append(canvas)
        return levels


class SecondFpn(nn.Module):
    def __init__(self, spec: SecondFpnSpec, inputs: Sequence[int]) -> None:
        super().__init__()
        self.width = spec.width * len(inputs)
        self.deblocks = nn.ModuleList(
            nn.Sequential(*_with_norm(nn.ConvTranspose2d(width, spec.width, k, k, bias=False)))
            for width, k in zip(inputs, spec.factors, strict=True)
        )

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        upsampled = [block(level) for block, level in zip(self.deblocks, levels, strict=True)]
        return torch.cat(upsampled, dim=1)
