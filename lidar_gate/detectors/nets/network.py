"""A built-in detector, put together from its variant's parts."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from lidar_gate.detectors.nets.anchor_head import AnchorHead
from lidar_gate.detectors.nets.pillars import PillarEncoder, PillarScatter
from lidar_gate.detectors.nets.second import Second, SecondFpn
from lidar_gate.detectors.nets.voxels import voxelise
from lidar_gate.detectors.protocol import Detections
from lidar_gate.detectors.specs import Variant


class Network(nn.Module):
    def __init__(self, variant: Variant) -> None:
        super().__init__()
        self.variant, self.classes = variant, variant.classes
        self.point_range_m = variant.grid.min_m + variant.grid.max_m
        self.voxel_encoder = PillarEncoder(variant.encoder, variant.grid, len(variant.columns))
        self.middle_encoder = PillarScatter(variant.grid)
        self.backbone = Second(variant.backbone, variant.encoder.width)
        self.neck = SecondFpn(variant.neck, variant.backbone.widths)
        self.bbox_head = AnchorHead(variant.head, variant.grid, self.neck.width, len(self.classes))

    @property
    def feature_module(self) -> nn.Module:
        return self.neck

    def forward(self, clouds: Sequence[Tensor]) -> Tensor:
        """The bird's-eye features that the head reads."""
        columns = list(self.variant.columns)
        voxels = voxelise([cloud[:, columns] for cloud in clouds], self.variant.grid)
        canvas = self.middle_encoder(self.voxel_encoder(voxels), voxels)
        return self.neck(self.backbone(canvas))

    def candidates(self, clouds: Sequence[Tensor]) -> list[Detections]:
        return self.bbox_head.candidates(self(clouds))

    def predict(self, clouds: Sequence[Tensor]) -> list[Detections]:
        return self.bbox_head.predict(self(clouds))

    def freeze(self) -> "Network":
        """Make passes quick. The network can no longer be trained or saved."""
        self.eval()
        for parent in list(self.modules()):
            children = list(parent.named_children())
            for (conv_name, conv), (norm_name, norm) in zip(children, children[1:], strict=False):
                transposed = isinstance(conv, nn.ConvTranspose2d)
                if (transposed or isinstance(conv, nn.Conv2d)) and isinstance(norm, nn.BatchNorm2d):
                    setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm, transposed))
                    setattr(parent, norm_name, nn.Identity())
        return self.requires_grad_(False).to(memory_format=torch.channels_last)
