"""Finds how little of a scene the searches may look at, by trying it on this very detector."""

from collections.abc import Sequence
from functools import partial

import torch

from lidar_gate.attacks.objectives import logit, peak_scores, presence
from lidar_gate.attacks.queries import Gradient, Predict, Slope
from lidar_gate.attacks.scene import Scene
from lidar_gate.detectors.checked import CheckedDetector
from lidar_gate.detectors.glimpses import spans_to_try
from lidar_gate.runner.driver import Driver

# A search goes on to a score of 0.10 and the verdict is at 0.15, which leaves 0.46 in logits.
_MAX_LOGIT_GAP = 0.25
_SHARE_WITHIN = 0.9
_EVERYTHING = 1 << 20
_FLOOR = 0.05
_MIN_COSINE = 0.96


def choose_span(
    detector: CheckedDetector, scenes: Sequence[Scene], white_box: bool
) -> float | None:
    """The least with which scores and gradients are nearly those of the whole scene."""
    scenes = [scene for scene in scenes if scene.targets.any()]
    spans = spans_to_try(detector.detector) if scenes else []

    def looks(span: float | None) -> list[Slope]:
        driver, seen = Driver(detector, batch_size=1, span=span), []
        for scene in scenes:
            focus, loss = (
                scene.focus(scene.targets),
                partial(presence, scene=scene, objects=scene.targets),
            )
            if white_box:
                seen.append(driver.ask(Gradient(scene.cloud, loss, focus)))
            else:
                (found,) = driver.ask(Predict([scene.cloud], focus))
                seen.append(Slope(found, loss(found), torch.ones_like(scene.cloud)))
        return seen

    def facts(slopes: list[Slope]) -> tuple[torch.Tensor, torch.Tensor]:
        pairs = zip(slopes, scenes, strict=True)
        peaks = [peak_scores(slope.candidates, scene)[scene.targets] for slope, scene in pairs]
        return logit(torch.cat(peaks).clamp(_FLOOR, 1 - _FLOOR)), torch.cat(
            [s.gradient[:, :3] for s in slopes]
        )

    if not spans:
        return None
    true_logits, true_gradient = facts(looks(None))
    if detector.has_windows:
        # Windows keep other runners-up, which is a matter of the objective and not of the span.
        logits, true_gradient = facts(looks(_EVERYTHING))
        true_logits = torch.where(
            true_logits > true_logits.new_tensor(_FLOOR).logit() + 0.01, true_logits, logits
        )
    for span in spans:
        logits, gradient = facts(looks(span))
        within = ((logits - true_logits).abs() < _MAX_LOGIT_GAP).float().mean()
        cosine = torch.cosine_similarity(gradient.flatten(), true_gradient.flatten(), dim=0)
        if within >= _SHARE_WITHIN and cosine >= _MIN_COSINE:
            return span
    return None
