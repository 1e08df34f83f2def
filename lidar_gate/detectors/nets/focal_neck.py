"""FocalFormer3D's second neck, which makes one map for each round of queries."""

import torch
from torch import Tensor, nn

from lidar_gate.detectors.nets.layers import conv_norm
from lidar_gate.detectors.specs import FocalHeadSpec


def _with_relu6(conv: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU6(inplace=True))


class _Bottleneck(nn.Module):
    """Depthwise at twice the width, then down to it. With `widens`, the input has the width."""

    def __init__(self, width: int, widens: bool = False) -> None:
        super().__init__()
        wide = 2 * width
        self.conv = nn.Sequential(
            *([_with_relu6(nn.Conv2d(width, wide, 1, bias=False))] if widens else []),
            _with_relu6(nn.Conv2d(wide, wide, 3, padding=1, groups=wide, bias=False)),
            nn.Conv2d(wide, width, 1, bias=False),
            nn.BatchNorm2d(width),
        )

    def forward(self, *parts: Tensor) -> Tensor:
        return self.conv(torch.cat(parts, dim=1))


class _FusionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.P_IML = _Bottleneck(width, widens=True)
        self.P_out_proj = _Bottleneck(width)
        self.P_integration = _Bottleneck(width)

    def forward(self, features: Tensor) -> Tensor:
        local = features + self.P_IML(features)
        return self.P_integration(self.P_out_proj(features, local), features)


class FocalNeck(nn.Module):
    def __init__(self, spec: FocalHeadSpec, inputs: int) -> None:
        super().__init__()
        self.shared_conv_pts = nn.Conv2d(inputs, spec.width, 3, padding=1)
        self.fusion_blocks = nn.ModuleList(
            _FusionBlock(spec.width) for _ in range(spec.fusion_blocks)
        )
        self.extra_output = conv_norm(spec.width, spec.width, relu=False)

    def forward(self, features: Tensor) -> list[Tensor]:
        """A map for each round, and last the one that the decoder samples."""
        maps = [self.shared_conv_pts(features)]
        for block in self.fusion_blocks:
            maps.append(block(maps[-1]))
        return [*maps, self.extra_output(maps[-1])]
