"""How an attack reaches the detector.

An attack is a generator that searches one frame and yields its questions. The runner answers
those of several frames in one batch, counts them, and sees every gradient.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from torch import Tensor

from lidar_gate.detectors.protocol import Detections

Loss: TypeAlias = Callable[[Detections], Tensor]


class Predict(NamedTuple):
    """Answered by the final detections of each cloud."""

    clouds: Sequence[Tensor]


class Gradient(NamedTuple):
    """Answered by a `Slope`."""

    cloud: Tensor
    loss: Loss


class Slope(NamedTuple):
    candidates: Detections
    loss: Tensor
    gradient: Tensor
    """With respect to every column of the cloud."""


class GradientAtFeatures(NamedTuple):
    """Answered by the loss's gradient with respect to the feature map."""

    cloud: Tensor
    loss: Loss


class GradientFromFeatures(NamedTuple):
    """Answered by the gradient of Σ weights ⊙ features with respect to the cloud."""

    cloud: Tensor
    weights: Tensor


Query: TypeAlias = Predict | Gradient | GradientAtFeatures | GradientFromFeatures
_Result = TypeVar("_Result")
Search: TypeAlias = Generator[Query, Any, _Result]
