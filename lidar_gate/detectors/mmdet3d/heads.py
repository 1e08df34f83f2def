"""Candidate boxes from the raw outputs of mmdet3d's anchor and centre heads."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from lidar_gate.detectors.nets.anchor_head import MIN_CANDIDATES, resolve_direction
from lidar_gate.detectors.nets.layers import cell_rows
from lidar_gate.detectors.protocol import Detections

Decoder = Callable[[Any, Any], list[Detections]]
"""From a head and what its forward pass returned."""


def centred(boxes: Tensor, columns: int = 7) -> Tensor:
    """mmdet3d's boxes stand on their z, and may carry a velocity."""
    return torch.cat([boxes[:, :2], boxes[:, 2:3] + boxes[:, 5:6] / 2, boxes[:, 3:columns]], dim=1)


def decoder_for(head: Any) -> Decoder | None:
    """None for a head that decodes in its own way, even if it derives from one of the two."""
    from mmdet3d.models.dense_heads import Anchor3DHead, CenterHead

    def decodes_like(stock: type) -> bool:
        methods = ("predict", "predict_by_feat", "_predict_by_feat_single", "get_task_detections")
        return all(getattr(type(head), m, None) is getattr(stock, m, None) for m in methods)

    if decodes_like(Anchor3DHead) and head.use_sigmoid_cls and head.use_direction_classifier:
        return _from_anchors
    return _from_centres if decodes_like(CenterHead) else None


def _from_anchors(head: Any, outputs: Any) -> list[Detections]:
    sizes = [logits.shape[-2:] for logits in outputs[0]]
    levels = head.prior_generator.grid_anchors(sizes, device=outputs[0][0].device)
    classes, code = head.num_classes, head.box_code_size
    clouds: list[list[Detections]] = [[] for _ in outputs[0][0]]
    for anchors, *maps in zip(levels, *outputs, strict=True):
        logits, deltas, directions = (cell_rows(each).reshape(len(clouds), -1) for each in maps)
        count = min(max(head.test_cfg.get("nms_pre", 0), MIN_CANDIDATES), logits.shape[1])
        for cloud, parts in enumerate(clouds):
            best, index = logits[cloud].topk(count)
            anchor = index // classes
            boxes = head.bbox_coder.decode(
                anchors.reshape(-1, code)[anchor], deltas[cloud].view(-1, code)[anchor]
            )
            direction = directions[cloud].view(-1, 2)[anchor]
            boxes = resolve_direction(centred(boxes), direction, head.dir_offset)
            parts.append(Detections(boxes, best.sigmoid(), index % classes))
    return list(map(Detections.join, clouds))


def _from_centres(head: Any, outputs: Any) -> list[Detections]:
    tasks = []
    for (maps,), first_label in zip(outputs, [0, *accumulate(head.num_classes)], strict=False):
        size = maps["dim"].exp() if head.norm_bbox else maps["dim"]
        sine, cosine = maps["rot"].split(1, dim=1)
        decoded = head.bbox_coder.decode(
            maps["heatmap"].sigmoid(), sine, cosine, maps["height"], size, None, reg=maps["reg"]
        )
        # Until mmdet3d wraps them, these boxes have their centre's z.
        tasks.append(
            [
                Detections(d["bboxes"], d["scores"], d["labels"].long() + first_label)
                for d in decoded
            ]
        )
    return list(map(Detections.join, zip(*tasks, strict=True)))
