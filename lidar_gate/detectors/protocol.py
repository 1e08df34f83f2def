"""What the gate asks of a detector. Every pytest run imports this, so torch and numpy come late."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from torch import Tensor, nn

    from lidar_gate.geometry.matching import ScoredBoxes


class Detections(NamedTuple):
    boxes: Tensor
    """`(M, 7)`: centre x, y, z; length, width, height; yaw counter-clockwise from +x."""
    scores: Tensor
    """`(M,)`, from 0 to 1."""
    labels: Tensor
    """`(M,)` indices into the detector's `classes`."""

    def where(self, keep: Tensor | slice) -> Detections:
        return Detections(self.boxes[keep], self.scores[keep], self.labels[keep])

    def best_first(self) -> Detections:
        return self.where(self.scores.argsort(descending=True, stable=True))

    def on_host(self) -> ScoredBoxes:
        from lidar_gate.geometry.matching import ScoredBoxes

        return ScoredBoxes(*(part.detach().cpu().numpy() for part in self.best_first()))

    @staticmethod
    def join(parts: Sequence[Detections]) -> Detections:
        import torch

        return Detections(*map(torch.cat, zip(*parts, strict=True)))


class Focus(NamedTuple):
    """The objects that a query is about. The answer may leave out all others."""

    boxes: Tensor
    labels: Tensor


class Detector(Protocol):
    """Enough for black-box attacks. A cloud is float32 `(N, C)`, as the dataset stores it."""

    @property
    def classes(self) -> Sequence[str]: ...

    def predict(self, clouds: Sequence[Tensor]) -> list[Detections]:
        """The final boxes of each cloud."""


class WhiteBoxDetector(Detector, Protocol):
    def candidates(self, clouds: Sequence[Tensor]) -> list[Detections]:
        """The boxes before NMS, differentiable with respect to the points."""


class FeatureDetector(WhiteBoxDetector, Protocol):
    @property
    def feature_module(self) -> nn.Module:
        """A layer that `candidates` calls once, with a batch-first output of fixed shape."""


def predict_moving_of(detector: Detector) -> Callable[[Sequence[Tensor]], list[Detections]]:
    """Its `predict_moving`, unless `predict` has been replaced since that was written."""
    for owner in (detector, *type(detector).__mro__):
        own = getattr(owner, "__dict__", {})
        if "predict" in own or "predict_moving" in own:
            return getattr(detector, "predict_moving" if "predict_moving" in own else "predict")
    return detector.predict
