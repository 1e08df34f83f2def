"""PointPillars' head. Scores are computed everywhere, boxes only at the anchors that matter."""

import math

import torch
from torch import Tensor, nn

from lidar_gate.detectors.protocol import Detections
from lidar_gate.detectors.specs import AnchorHeadSpec, Grid
from lidar_gate.geometry.nms import rotated_nms

ANCHOR_YAWS_RAD = (0.0, 1.57)
# Enough that the best anchors of a weak object are not crowded out by those of strong ones.
_MIN_CANDIDATES = 1000


class AnchorHead(nn.Module):
    """Anchors are numbered by row, column, size, then yaw."""

    def __init__(self, spec: AnchorHeadSpec, grid: Grid, inputs: int, classes: int) -> None:
        super().__init__()
        self.spec, self.grid, self.classes = spec, grid, classes
        self.shapes = [
            (anchor.bottom_m + anchor.size_m[2] / 2, *anchor.size_m, yaw_rad)
            for anchor in spec.anchors
            for yaw_rad in ANCHOR_YAWS_RAD
        ]
        self.conv_cls = nn.Conv2d(inputs, len(self.shapes) * classes, 1)
        self.conv_reg = nn.Conv2d(inputs, len(self.shapes) * 7, 1)
        self.conv_dir_cls = nn.Conv2d(inputs, len(self.shapes) * 2, 1)

    def logits(self, features: Tensor) -> Tensor:
        """`(clouds, anchors, classes)`."""
        return self.conv_cls(features).permute(0, 2, 3, 1).reshape(len(features), -1, self.classes)

    def anchors(self, features: Tensor, index: Tensor) -> Tensor:
        rows, columns = features.shape[2:]
        cell, shape = index // len(self.shapes), index % len(self.shapes)
        (x0, y0, _), (x1, y1, _) = self.grid.min_m, self.grid.max_m
        x = x0 + (cell % columns + 0.5) * ((x1 - x0) / columns)
        y = y0 + (cell // columns + 0.5) * ((y1 - y0) / rows)
        return torch.cat([torch.stack([x, y], -1), features.new_tensor(self.shapes)[shape]], -1)

    def regress(self, features: Tensor, cloud: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        """The boxes of some anchors, with yaw known only modulo π, and their direction logits."""
        cells_per_cloud = features.shape[2] * features.shape[3]
        cells = features.permute(0, 2, 3, 1).flatten(0, 2)
        at_cells = cells.index_select(0, cloud * cells_per_cloud + index // len(self.shapes))
        own = torch.arange(len(index), device=index.device), index % len(self.shapes)
        deltas, direction = (
            nn.functional.linear(at_cells, conv.weight.flatten(1), conv.bias).unflatten(
                1, (len(self.shapes), -1)
            )[own]
            for conv in (self.conv_reg, self.conv_dir_cls)
        )
        anchors = self.anchors(features, index)
        xy_m = anchors[:, :2] + deltas[:, :2] * anchors[:, 3:5].norm(dim=1, keepdim=True)
        z_m = anchors[:, 2:3] + deltas[:, 2:3] * anchors[:, 5:6]
        size_m = anchors[:, 3:6] * deltas[:, 3:6].exp()
        return torch.cat([xy_m, z_m, size_m, anchors[:, 6:] + deltas[:, 6:]], dim=1), direction

    def candidates(self, features: Tensor) -> list[Detections]:
        logits = self.logits(features).flatten(1)
        count = min(max(self.spec.top_anchors, _MIN_CANDIDATES), logits.shape[1])
        best, index = logits.topk(count, dim=1)
        boxes = self._boxes(features, index // self.classes)
        return list(map(Detections, boxes, best.sigmoid(), index % self.classes))

    def predict(self, features: Tensor) -> list[Detections]:
        logits = self.logits(features)
        index = logits.amax(dim=2).topk(min(self.spec.top_anchors, logits.shape[1]), dim=1).indices
        scores = logits.take_along_dim(index[..., None], dim=1).sigmoid()
        return list(map(self._suppress, self._boxes(features, index), scores))

    def _boxes(self, features: Tensor, index: Tensor) -> Tensor:
        cloud = torch.arange(len(index), device=index.device).repeat_interleave(index.shape[1])
        boxes, direction = self.regress(features, cloud, index.flatten())
        offset_rad = self.spec.direction_offset_rad
        yaw_rad = (boxes[:, 6] - offset_rad) % math.pi + offset_rad + math.pi * direction.argmax(1)
        return torch.cat([boxes[:, :6], yaw_rad[:, None]], dim=1).unflatten(0, index.shape)

    def _suppress(self, boxes: Tensor, scores: Tensor) -> Detections:
        # Not `>`: a score that is not a number must reach the caller, and not pass for no object.
        anchor, label = (~(scores <= self.spec.min_score)).nonzero().unbind(1)
        found = Detections(boxes[anchor], scores[anchor, label], label)
        found = found.where(found.scores.argsort(descending=True, stable=True))
        found = found.where(rotated_nms(found.boxes, found.labels, self.spec.nms_iou))
        return found.where(slice(self.spec.max_boxes))
