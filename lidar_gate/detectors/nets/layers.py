"""Small blocks that several networks share."""

import math
from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.backends import mkldnn

from lidar_gate.detectors.specs import BoxConvention
from lidar_gate.errors import GateError
from lidar_gate.geometry.constants import chosen_columns

BACKBONE_EPS = 1e-3
HEAD_EPS = 1e-5


def conv_norm(
    inputs: int,
    width: int,
    kernel: int = 3,
    stride: int = 1,
    eps: float = HEAD_EPS,
    padded: bool = True,
    relu: bool = True,
) -> nn.Sequential:
    """`conv`, `bn` and a ReLU."""
    conv = nn.Conv2d(inputs, width, kernel, stride, kernel // 2 * padded, bias=False)
    activation = nn.ReLU(inplace=True) if relu else nn.Identity()
    return nn.Sequential(OrderedDict(conv=conv, bn=nn.BatchNorm2d(width, eps), relu=activation))


def two_convs(inputs: int, outputs: int, padded: bool = True) -> nn.Sequential:
    """The usual branch of a head."""
    last = nn.Conv2d(inputs, outputs, 3, padding=int(padded))
    return nn.Sequential(conv_norm(inputs, inputs, padded=padded), last)


def check_columns(cloud: Tensor, columns: Sequence[int]) -> None:
    if max(columns) >= cloud.shape[1]:
        raise GateError(f"it reads column {max(columns) + 1} of a cloud that has {cloud.shape[1]}")


def cell_rows(features: Tensor) -> Tensor:
    """`(B, C, H, W)` as one row for each cell. No copy is made of a channels-last map."""
    return features.permute(0, 2, 3, 1).flatten(0, 2)


def multiply(rows: Tensor, matrix: Tensor, groups: int = 1) -> Tensor:
    """`rows @ matrix.T`, or that of each group of the rows' columns with its group of rows."""
    if not (rows.is_cpu and rows.dtype == torch.float32 and mkldnn.is_available()):
        parts = rows.unflatten(1, (groups, -1)), matrix.unflatten(0, (groups, -1))
        return torch.einsum("rgi,goi->rgo", *parts).flatten(1)
    # oneDNN is twice as quick as BLAS on some CPUs, but conv2d would not choose it here.
    image, kernel = rows[None, None].permute(0, 3, 1, 2), matrix[:, :, None, None]
    return cell_rows(torch.mkldnn_convolution(image, kernel, None, (0, 0), (1, 1), (1, 1), groups))


def to_gate_boxes(boxes: Tensor, convention: BoxConvention) -> Tensor:
    """From a network's own convention to ours. The conversion is its own inverse."""
    if convention == "1.x":
        return boxes
    yaw_rad = -boxes[..., 6:7] - math.pi / 2
    return torch.cat([chosen_columns(boxes, (0, 1, 2, 4, 3, 5)), yaw_rad, boxes[..., 7:]], dim=-1)


def decode(codes: Tensor, convention: BoxConvention) -> Tensor:
    """Boxes from rows of centre x, y, z; three log sizes; and the sine and cosine of yaw."""
    yaw_rad = torch.atan2(codes[..., 6:7], codes[..., 7:8])
    return to_gate_boxes(
        torch.cat([codes[..., :3], codes[..., 3:6].exp(), yaw_rad], -1), convention
    )


def not_below(scores: Tensor, threshold: float) -> Tensor:
    """Not `>`: a score that is not a number must reach the caller, and not pass for no object."""
    return ~(scores <= threshold)
