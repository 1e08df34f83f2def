"""What the attacks minimise. Everything is built from candidate boxes and their scores."""

import torch
from torch import Tensor

from lidar_gate.attacks.scene import Scene
from lidar_gate.detectors.protocol import Detections
from lidar_gate.geometry.iou import centre_gaps_m, iou_matrix

_DELTA = 1e-8
# A box just outside the match radius may come back inside as the search goes on.
_RADIUS_MARGIN_M = 0.2


def _near(found: Detections, boxes: Tensor, labels: Tensor, radius_m: float) -> Tensor:
    return (centre_gaps_m(boxes, found.boxes) < radius_m) & (labels[:, None] == found.labels)


def _claim_radius_m(scene: Scene) -> float:
    return scene.match_radius_m + _RADIUS_MARGIN_M


def _claims(found: Detections, scene: Scene) -> Tensor:
    """`(objects, boxes)`: whether the box could be matched to the object."""
    return _near(found, scene.boxes, scene.labels, _claim_radius_m(scene))


def best_scores_near(found: Detections, boxes: Tensor, labels: Tensor, radius_m: float) -> Tensor:
    """Per box, the best score of its class within the radius, or 0."""
    scores = found.scores.detach() * _near(found, boxes, labels, radius_m)
    return torch.nn.functional.pad(scores, (0, 1)).amax(dim=1)


def logit(scores: Tensor) -> Tensor:
    return (scores + _DELTA).log() - (1 - scores + _DELTA).log()


def peak_scores(found: Detections, scene: Scene) -> Tensor:
    """Per object, the best score that claims it, or 0."""
    return best_scores_near(found, scene.boxes, scene.labels, _claim_radius_m(scene))


def presence(found: Detections, scene: Scene, objects: Tensor) -> Tensor:
    """The sum, over the chosen objects, of a soft maximum of the logits that claim each.

    Logits keep their gradient where scores have saturated, and the soft maximum pushes down the
    runners-up that would otherwise take over.
    """
    claims = _claims(found, scene)
    counted = objects & claims.any(dim=1)
    # The others' rows stay finite, since a row of -inf has no gradient but NaN.
    logits = torch.where(claims | ~counted[:, None], logit(found.scores), -torch.inf)
    return torch.where(counted, logits.logsumexp(dim=1), 0).sum()


def presence_of_each(found: Detections, scene: Scene) -> Tensor:
    """Per object, without a gradient."""
    logits = logit(found.scores.detach().double())
    return torch.where(_claims(found, scene), logits, -torch.inf).logsumexp(dim=1)


def standing(found: Detections, scene: Scene) -> Tensor:
    """Which targets are not yet lost."""
    return scene.targets & (peak_scores(found, scene) >= scene.lost_below)


def presence_of_standing(found: Detections, scene: Scene, among: Tensor) -> Tensor:
    return presence(found, scene, standing(found, scene) & among)


def _surprise(probability: Tensor) -> Tensor:
    return -(1 - probability + _DELTA).log()


def iou_s(found: Detections, scene: Scene) -> Tensor:
    """The study's L: every labelled box against every candidate, whatever their classes."""
    overlaps = _surprise(iou_matrix(scene.boxes, found.boxes)).sum()
    return len(scene.boxes) * _surprise(found.scores).sum() + overlaps


def best_overlap_scores(found: Detections, scene: Scene) -> Tensor:
    """The study's F: each labelled box that overlaps a candidate, against the best such one."""
    overlaps = iou_matrix(scene.boxes, found.boxes.detach())
    best, index = torch.nn.functional.pad(overlaps, (0, 1)).max(dim=1)
    return _surprise(found.scores[index[best > 0]]).sum()


def saliency(gradient: Tensor) -> Tensor:
    return gradient.square().sum(dim=1)
