"""A built-in detector, put together from its variant's parts."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

from lidar_gate.detectors import specs
from lidar_gate.detectors.nets.anchor_head import AnchorHead
from lidar_gate.detectors.nets.backbones import ConvNext, Second
from lidar_gate.detectors.nets.centre_head import CentreHead
from lidar_gate.detectors.nets.encoders import MeanEncoder, PillarScatter, PointNetEncoder
from lidar_gate.detectors.nets.focal_head import FocalHead
from lidar_gate.detectors.nets.focal_neck import FocalNeck
from lidar_gate.detectors.nets.layers import check_columns
from lidar_gate.detectors.nets.necks import Fpn, SecondFpn
from lidar_gate.detectors.nets.sparse_conv import SparseConv
from lidar_gate.detectors.nets.sparse_encoder import SparseEncoder
from lidar_gate.detectors.nets.strips import narrowed, strip_if_cheaper
from lidar_gate.detectors.nets.voxels import voxelise
from lidar_gate.detectors.nets.windows import Squares, Windows
from lidar_gate.detectors.protocol import Detections
from lidar_gate.geometry.constants import chosen_columns

# Smaller ones can give the same scores, but leave out points that an attack could have used.
_WINDOW_SIDES_M = (9.5, 12.5, 16, 22, 30)


class Network(nn.Module):
    voxel_encoder: MeanEncoder | PointNetEncoder
    middle_encoder: PillarScatter | SparseEncoder
    backbone: Second | ConvNext
    neck: SecondFpn | Fpn
    imgpts_neck: FocalNeck | None
    bbox_head: AnchorHead | CentreHead | FocalHead

    def __init__(self, variant: specs.Variant) -> None:
        super().__init__()
        self.variant, self.classes, self.sweeps = variant, variant.classes, variant.sweeps
        self.drops_close_points = self.pads_sweeps = variant.filters_sweeps
        grid, head = variant.grid, variant.head
        self.point_range_m = grid.min_m + grid.max_m
        self.notes: list[str] = []

        if isinstance(variant.encoder, specs.MeanSpec):
            self.voxel_encoder = MeanEncoder(variant.encoder, grid, len(variant.columns))
        else:
            self.voxel_encoder = PointNetEncoder(variant.encoder, grid, len(variant.columns))
        if variant.sparse:
            self.middle_encoder = SparseEncoder(variant.sparse, grid, self.voxel_encoder.width)
        else:
            self.middle_encoder = PillarScatter(grid, self.voxel_encoder.width)
        if isinstance(variant.backbone, specs.SecondSpec):
            self.backbone = Second(variant.backbone, self.middle_encoder.width)
        else:
            self.backbone = ConvNext(variant.backbone)
        if isinstance(variant.neck, specs.SecondFpnSpec):
            self.neck = SecondFpn(variant.neck, self.backbone.widths)
        else:
            self.neck = Fpn(variant.neck, self.backbone.widths)

        self.imgpts_neck = None
        if isinstance(head, specs.AnchorHeadSpec):
            self.bbox_head = AnchorHead(head, variant, self.neck.width)
        elif isinstance(head, specs.CentreHeadSpec):
            self.bbox_head = CentreHead(head, variant, self.neck.width)
        else:
            self.imgpts_neck = FocalNeck(head, self.neck.width)
            self.bbox_head = FocalHead(head, variant)

    @property
    def feature_module(self) -> nn.Module:
        return getattr(self, self.variant.feature_stage)

    def forward(self, clouds: Sequence[Tensor]) -> list[Tensor]:
        """The bird's-eye maps that the head reads."""
        return self._maps(self.backbone(self._canvas(clouds)))

    def _canvas(self, clouds: Sequence[Tensor], windows: Windows | None = None) -> Tensor:
        columns = self.variant.columns
        check_columns(clouds[0], columns)
        voxels = voxelise([chosen_columns(cloud, columns) for cloud in clouds], self.variant.grid)
        return self.middle_encoder(self.voxel_encoder(voxels), voxels, windows)

    def _maps(self, levels: list[Tensor]) -> list[Tensor]:
        maps = self.neck(levels)
        if self.imgpts_neck:
            return self.imgpts_neck(maps)
        return maps if isinstance(maps, list) else [maps]

    def candidates(self, clouds: Sequence[Tensor]) -> list[Detections]:
        return self.bbox_head.candidates(self(clouds))

    def predict(self, clouds: Sequence[Tensor]) -> list[Detections]:
        return self.bbox_head.predict(self(clouds), moving=False)

    def predict_moving(self, clouds: Sequence[Tensor]) -> list[Detections]:
        return self.bbox_head.predict(self(clouds), moving=True)

    def windows(self, boxes: Tensor, labels: Tensor, side: int) -> Windows:
        """The cheapest way to see a square of `side` voxels around each object."""
        squares = Squares.around(boxes[:, :2].cpu().numpy(), self.variant.grid, self.stride, side)
        windows = Windows.over(squares, labels)
        # A strip has no depthwise convolution, and the focal head attends to a whole window.
        if isinstance(self.backbone, ConvNext) or self.imgpts_neck:
            return windows
        return strip_if_cheaper(windows, squares, self.backbone.widths[0]) or windows

    def glimpse(self, cloud: Tensor, windows: Windows) -> Detections:
        """Candidates for the windows' objects alone, nearly as the whole cloud would give them."""
        canvas, neck = self._canvas([windows.crop(cloud)], windows), self.variant.neck
        with windows.joined():
            levels = self.backbone(canvas)
        # This neck mixes no tile with another, so it need only make what the head reads.
        if isinstance(neck, specs.SecondFpnSpec) and not isinstance(self.bbox_head, FocalHead):
            step = round(self.stride / neck.factors[-1])
            levels, windows = narrowed(levels, windows, step, self.bbox_head.HALO, neck.width)
        with windows.joined():
            maps = self._maps(levels)
        return self.bbox_head.glimpse(maps, windows)

    @property
    def stride(self) -> int:
        """The voxels to a cell of the coarsest map."""
        variant, backbone = self.variant, self.variant.backbone
        canvas = 2 ** len(variant.sparse.z_pads) if variant.sparse else 1
        if isinstance(variant.head, specs.FocalHeadSpec):
            return 4 * canvas
        if isinstance(backbone, specs.SecondSpec):
            return canvas * math.prod(backbone.strides)
        return canvas * 2 ** (len(backbone.widths) - 1)

    def window_sides(self) -> list[int]:
        strides = (
            math.ceil(m / self.variant.grid.voxel_m[0] / self.stride) for m in _WINDOW_SIDES_M
        )
        return sorted({self.stride * max(2, count) for count in strides})

    def freeze(self) -> "Network":
        """Make passes quick. The network can no longer be trained or saved."""
        self.eval()
        for parent in list(self.modules()):
            for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
                is_conv = isinstance(conv, nn.Conv2d | nn.ConvTranspose2d)
                if is_conv and isinstance(norm, nn.BatchNorm2d):
                    fused = fuse_conv_bn_eval(cast(nn.Conv2d, conv), norm, bool(conv.transposed))
                    setattr(parent, conv_name, fused)
                    setattr(parent, norm_name, nn.Identity())
                elif isinstance(conv, nn.Linear) and isinstance(norm, nn.BatchNorm1d):
                    setattr(parent, conv_name, fuse_linear_bn_eval(conv, norm))
                    setattr(parent, norm_name, nn.Identity())
                elif isinstance(conv, SparseConv) and isinstance(norm, nn.BatchNorm1d):
                    setattr(parent, norm_name, conv.absorb(norm))
        return self.requires_grad_(False).channels_last()

    def channels_last(self) -> "Network":
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                module.weight.data = module.weight.data.to(memory_format=torch.channels_last)
        return self
