"""The training losses of the heads that start from a heatmap."""

import torch
from torch import Tensor
from torch.nn import functional

from lidar_gate.detectors.nets.centre_head import CentreHead
from lidar_gate.detectors.nets.focal_head import FocalHead
from lidar_gate.detectors.nets.layers import to_gate_boxes
from lidar_gate.detectors.specs import BoxConvention
from lidar_gate.training.targets import Targets

_QUERY_REACH_M = 1.5


def _heat_loss(logits: Tensor, targets: Targets) -> Tensor:
    near = targets.near(logits)
    return near.score_loss(logits.flatten(2), (near.cloud, near.label, near.cell), near.positive)


def _box_loss(codes: Tensor, truth: Tensor, convention: BoxConvention) -> Tensor:
    truth = to_gate_boxes(truth, convention)
    heading = torch.stack([truth[:, 6].sin(), truth[:, 6].cos()], dim=1)
    # Front and back often look alike, and their average would be no heading at all.
    forwards, backwards = ((codes[:, 6:8] - sign * heading).abs().sum(dim=1) for sign in (1, -1))
    errors = torch.cat([codes[:, :3] - truth[:, :3], 2 * (codes[:, 3:6] - truth[:, 3:6].log())], 1)
    turn = torch.minimum(forwards, backwards) + 0.15 * forwards
    return (errors.abs().sum() + turn.sum()) / max(1, len(codes))


def centre_loss(head: CentreHead, maps: list[Tensor], targets: Targets) -> Tensor:
    shared = head.shared_conv(maps[0])
    logits = torch.cat([task["heatmap"](shared) for task in head.task_heads], dim=1)
    loss, near = _heat_loss(logits, targets), targets.near(logits)
    for task, first, count in zip(head.task_heads, head.first_labels, head.spec.tasks, strict=True):
        own = near.visible & (near.label >= first) & (near.label < first + count)
        if not own.any():
            continue
        codes = head.codes(task, shared, near.cloud[own], near.cell[own])
        truth = targets.boxes[near.box[own]]
        loss = loss + _box_loss(codes, truth, head.variant.boxes) / len(head.spec.tasks)
        if head.spec.rescores_by_iou:
            # The score is √(heat · this), so it must be low where heat is, or doubt would grow.
            heat = logits.flatten(2)[near.cloud[own], near.label[own], near.cell[own]].detach()
            fit = (-(codes[:, :2].detach() - truth[:, :2]).square().sum(dim=1)).exp()
            wanted = heat.sigmoid() * fit
            loss = loss + functional.binary_cross_entropy_with_logits(codes[:, 8], wanted) / 2
    return loss


def focal_loss(head: FocalHead, maps: list[Tensor], targets: Targets) -> Tensor:
    output = head(maps)
    loss = torch.stack([_heat_loss(logits, targets) for logits in output.heatmaps]).mean()

    queries, cloud = output.queries, targets.clouds
    xy_m = targets.cell_centres_m(output.heatmaps[0])[queries.cells[cloud]]
    gap_m = (xy_m - targets.boxes[:, None, :2]).norm(dim=2)
    claims = (gap_m < _QUERY_REACH_M) & (queries.labels[cloud] == targets.labels[:, None])
    box, query = (claims & targets.visible[:, None]).nonzero().unbind(1)
    for codes in output.codes:
        loss = (
            loss + _box_loss(codes[cloud[box], query], targets.boxes[box], head.variant.boxes) / 2
        )

    # There is no NMS: of the queries on one object, all but the hottest must learn to keep quiet.
    claimed, hottest = claims.any(dim=1), (queries.heat[cloud] * claims).argmax(dim=1)
    wanted = torch.zeros_like(output.scores)
    wanted[cloud[claimed], hottest[claimed]] = 1
    scores = functional.binary_cross_entropy(output.scores, wanted, reduction="sum")
    return loss + 0.5 * scores / claimed.sum().clamp(min=1)
