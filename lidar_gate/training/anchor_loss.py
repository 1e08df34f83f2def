"""The training loss of an anchor head that has one anchor size for each class."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from lidar_gate.detectors.nets.anchor_head import ANCHOR_YAWS_RAD, AnchorHead
from lidar_gate.training.targets import Targets


def anchor_loss(head: AnchorHead, maps: list[Tensor], targets: Targets) -> Tensor:
    (features,), yaws_rad = maps, torch.tensor(ANCHOR_YAWS_RAD)
    near = targets.near(features)
    entry, yaw = torch.ones(len(near.box), len(yaws_rad)).nonzero().unbind(1)
    box, cloud, label = near.box[entry], near.cloud[entry], near.label[entry]
    anchor = (near.cell[entry] * head.classes + label) * len(yaws_rad) + yaw
    aligned = (targets.boxes[box, 6] - yaws_rad[yaw]).cos().abs() > 0.6
    fitted, positive = aligned & near.visible[entry], aligned & near.positive[entry]
    scores = near.score_loss(head.logits(features), (cloud, anchor, label), positive)

    found, direction = head.regress(features, cloud[fitted], anchor[fitted])
    truth = targets.boxes[box[fitted]]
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
    return scores + (fit + 0.2 * heading) / max(1, len(truth))
