"""How an attack reaches the detector.

An attack is a generator that searches one frame and yields its questions. The runner answers
those of several frames in one batch, counts them, and sees every gradient. A query with a `focus`
asks only about those objects, and may be answered from the part of the scene around them.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from torch import Tensor

from lidar_gate.detectors.protocol import Detections, Focus

Loss: TypeAlias = Callable[[Detections], Tensor]


class Predict(NamedTuple):
    """Answered by the final detections of each cloud."""

    clouds: Sequence[Tensor]
    focus: Focus | None = None


class Gradient(NamedTuple):
    """Answered by a `Slope`."""

    cloud: Tensor
    loss: Loss
    focus: Focus | None = None


class Slope(NamedTuple):
    candidates: Detections
    loss: Tensor
    gradient: Tensor
    """With respect to every column of the cloud."""


class GradientAtFeatures(NamedTuple):
    """Answered by the loss's gradient with respect to the feature map."""

    cloud: Tensor
    loss: Loss
    focus: Focus | None = None


class GradientFromFeatures(NamedTuple):
    """Answered by the gradient of Σ weights ⊙ features with respect to the cloud."""

    cloud: Tensor
    weights: Tensor
    focus: Focus | None = None


Query: TypeAlias = Predict | Gradient | GradientAtFeatures | GradientFromFeatures
_Result = TypeVar("_Result")
Search: TypeAlias = Generator[Query, Any, _Result]
