"""PointPillars' head. Scores are computed everywhere, boxes only at the anchors that matter."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lidar_gate.detectors.nets.layers import cell_rows, not_below, to_gate_boxes
from lidar_gate.detectors.nets.windows import Windows, best_near, whole_map_cells
from lidar_gate.detectors.protocol import Detections
from lidar_gate.detectors.specs import AnchorHeadSpec, Variant
from lidar_gate.geometry.constants import constant
from lidar_gate.geometry.nms import rotated_nms

ANCHOR_YAWS_RAD = (0.0, 1.57)
# Enough that the best anchors of a weak object are not crowded out by those of strong ones.
MIN_CANDIDATES = 1000


def resolve_direction(boxes: Tensor, direction: Tensor, offset_rad: float) -> Tensor:
    """An anchor's regression gives yaw only modulo π. Its direction logits choose the half."""
    yaw_rad = (boxes[:, 6] - offset_rad) % math.pi + offset_rad + math.pi * direction.argmax(dim=1)
    return torch.cat([boxes[:, :6], yaw_rad[:, None], boxes[:, 7:]], dim=1)


class AnchorHead(nn.Module):
    """Anchors are numbered by row, column, size, then yaw. Each coarser level doubles them."""

    HALO = 0

    def __init__(self, spec: AnchorHeadSpec, variant: Variant, inputs: int) -> None:
        super().__init__()
        self.spec, self.variant, self.classes = spec, variant, len(variant.classes)
        order = (0, 1, 2) if variant.boxes == "1.x" else (1, 0, 2)
        self.shapes = tuple(
            (anchor.bottom_m, *(anchor.size_m[axis] for axis in order), yaw_rad)
            for anchor in spec.anchors
            for yaw_rad in ANCHOR_YAWS_RAD
        )
        self.conv_cls = nn.Conv2d(inputs, len(self.shapes) * self.classes, 1)
        self.conv_reg = nn.Conv2d(inputs, len(self.shapes) * (9 if spec.has_velocity else 7), 1)
        self.conv_dir_cls = nn.Conv2d(inputs, len(self.shapes) * 2, 1)

    def logits(self, features: Tensor) -> Tensor:
        """`(clouds, anchors, classes)`."""
        return cell_rows(self.conv_cls(features)).reshape(len(features), -1, self.classes)

    def anchors(
        self,
        features: Tensor,
        cloud: Tensor,
        index: Tensor,
        level: int = 0,
        windows: Windows | None = None,
    ) -> Tensor:
        xy, (columns, rows) = whole_map_cells(features, cloud, index // len(self.shapes), windows)
        (x0, y0, _), (x1, y1, _) = self.variant.grid.min_m, self.variant.grid.max_m
        inset_m = self.spec.inset_m
        x = x0 + inset_m + (xy[:, 0] + 0.5) * ((x1 - x0 - 2 * inset_m) / columns)
        y = y0 + inset_m + (xy[:, 1] + 0.5) * ((y1 - y0 - 2 * inset_m) / rows)
        shapes = constant(self.shapes, features).clone()
        shapes[:, 1:4] *= 2**level
        shapes[:, 0] += shapes[:, 3] / 2
        return torch.cat([torch.stack([x, y], dim=1), shapes[index % len(self.shapes)]], dim=1)

    def regress(
        self,
        features: Tensor,
        cloud: Tensor,
        index: Tensor,
        level: int = 0,
        windows: Windows | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Some anchors' boxes in the variant's convention, with any velocity; and directions."""
        cell = cloud * features.shape[2] * features.shape[3] + index // len(self.shapes)
        at_cells = cell_rows(features).index_select(0, cell)
        own = torch.arange(len(index), device=index.device), index % len(self.shapes)

        def at_anchors(conv: nn.Conv2d) -> Tensor:
            outputs = nn.functional.linear(at_cells, conv.weight.flatten(1), conv.bias)
            return outputs.unflatten(1, (len(self.shapes), -1))[own]

        anchors, deltas = (
            self.anchors(features, cloud, index, level, windows),
            at_anchors(self.conv_reg),
        )
        xy_m = anchors[:, :2] + deltas[:, :2] * anchors[:, 3:5].norm(dim=1, keepdim=True)
        z_m = anchors[:, 2:3] + deltas[:, 2:3] * anchors[:, 5:6]
        size_m = anchors[:, 3:6] * deltas[:, 3:6].exp()
        boxes = torch.cat(
            [xy_m, z_m, size_m, anchors[:, 6:] + deltas[:, 6:7], deltas[:, 7:]], dim=1
        )
        return boxes, at_anchors(self.conv_dir_cls)

    def candidates(self, levels: Sequence[Tensor]) -> list[Detections]:
        parts = []
        for level, features in enumerate(levels):
            logits = self.logits(features).flatten(1)
            count = min(max(self.spec.top_anchors, MIN_CANDIDATES), logits.shape[1])
            best, index = logits.topk(count, dim=1)
            boxes = self._boxes(features, index // self.classes, level)
            parts.append((boxes[..., :7], best.sigmoid(), index % self.classes))
        return list(map(Detections, *(torch.cat(each, dim=1) for each in zip(*parts, strict=True))))

    def glimpse(self, levels: Sequence[Tensor], windows: Windows) -> Detections:
        parts, shapes = [], len(self.shapes)
        for level, features in enumerate(levels):
            cells, on_map = windows.near(features)
            nearby = windows.rows(features, cells)
            assert self.conv_cls.bias is not None
            weight = self.conv_cls.weight.view(shapes, self.classes, -1)[:, windows.labels]
            bias = self.conv_cls.bias.view(shapes, self.classes).T[windows.labels, None]
            best, place = best_near(nearby @ weight.permute(1, 2, 0) + bias, on_map)
            index = cells.gather(1, place // shapes) * shapes + place % shapes
            boxes = self._boxes(features, index, level, windows)[..., :7]
            parts.append((boxes, best.sigmoid(), windows.labels[:, None].expand_as(best)))
        return Detections.join([Detections(*(x.flatten(0, 1) for x in part)) for part in parts])

    def predict(self, levels: Sequence[Tensor], moving: bool) -> list[Detections]:
        boxes, scores = [], []
        for level, features in enumerate(levels):
            logits = self.logits(features)
            index = logits.amax(dim=2).topk(min(self.spec.top_anchors, logits.shape[1])).indices
            boxes.append(self._boxes(features, index, level)[..., : 9 if moving else 7])
            scores.append(logits.take_along_dim(index[..., None], dim=1).sigmoid())
        return list(map(self._suppress, torch.cat(boxes, dim=1), torch.cat(scores, dim=1)))

    def _boxes(
        self, features: Tensor, index: Tensor, level: int, windows: Windows | None = None
    ) -> Tensor:
        """`index` has a row for each cloud, or for each object of the windows."""
        cloud = windows.window if windows else torch.arange(len(index), device=index.device)
        cloud = cloud.repeat_interleave(index.shape[1])
        boxes, direction = self.regress(features, cloud, index.flatten(), level, windows)
        boxes = resolve_direction(boxes, direction, self.spec.direction_offset_rad)
        return to_gate_boxes(boxes, self.variant.boxes).unflatten(0, index.shape)

    def _suppress(self, boxes: Tensor, scores: Tensor) -> Detections:
        anchor, label = not_below(scores, self.spec.min_score).nonzero().unbind(1)
        found = Detections(boxes[anchor], scores[anchor, label], label).best_first()
        found = found.where(rotated_nms(found.boxes, self.spec.nms_iou, found.labels))
        return found.where(slice(self.spec.max_boxes))
