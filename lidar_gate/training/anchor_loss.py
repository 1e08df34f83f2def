"""The training loss of an anchor head that has one anchor size for each class."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from lidar_gate.detectors.nets.anchor_head import ANCHOR_YAWS_RAD, AnchorHead
from lidar_gate.training.crops import Sample

_MIN_POINTS = 2
_POSITIVE_M = 0.6
_IGNORED_M = 1.0


def anchor_loss(head: AnchorHead, features: Tensor, samples: Sequence[Sample]) -> Tensor:
    logits = head.logits(features)
    anchors = head.anchors(features, torch.arange(logits.shape[1]))
    anchors = anchors.view(-1, head.classes, len(ANCHOR_YAWS_RAD), 7)
    boxes = torch.cat([sample.boxes for sample in samples])
    labels = torch.cat([sample.labels for sample in samples])
    visible = torch.cat([sample.points for sample in samples]) >= _MIN_POINTS
    clouds = torch.repeat_interleave(torch.tensor([len(sample.boxes) for sample in samples]))

    gap_m = torch.cdist(boxes[:, :2], anchors[:, 0, 0, :2])[..., None].expand(-1, -1, 2)
    box, cell, yaw = (gap_m < _IGNORED_M).nonzero().unbind(1)
    cloud, label = clouds[box], labels[box]
    anchor = (cell * head.classes + label) * len(ANCHOR_YAWS_RAD) + yaw
    aligned = (boxes[box, 6] - anchors[cell, label, yaw, 6]).cos().abs() > 0.6
    fitted = aligned & visible[box]
    positive = fitted & (gap_m[box, cell, yaw] < _POSITIVE_M)

    # Near an object an anchor is neither right nor wrong, unless it is one of the nearest.
    weight, target = torch.ones_like(logits), torch.zeros_like(logits)
    weight[cloud, anchor, label] = 0
    weight[cloud[positive], anchor[positive], label[positive]] = 1
    target[cloud[positive], anchor[positive], label[positive]] = 1
    focus = (logits.detach().sigmoid() - target).abs()
    scores = functional.binary_cross_entropy_with_logits(
        logits, target, weight * (0.25 + focus), reduction="sum"
    )

    found, direction = head.regress(features, cloud[fitted], anchor[fitted])
    truth = boxes[box[fitted]]
    errors = torch.cat(
        [
            (found[:, :3] - truth[:, :3]) * truth.new_tensor([1, 1, 1.5]),
            2 * (found[:, 3:6] / truth[:, 3:6]).log(),
            (found[:, 6:] - truth[:, 6:]).sin(),
        ],
        dim=1,
    )
    fit = functional.smooth_l1_loss(errors, torch.zeros_like(errors), beta=0.05, reduction="sum")
    backwards = (truth[:, 6] - head.spec.direction_offset_rad) % math.tau >= math.pi
    heading = functional.cross_entropy(direction, backwards.long(), reduction="sum")
    return scores / positive.sum().clamp(min=1) + (fit + 0.2 * heading) / max(1, len(truth))
