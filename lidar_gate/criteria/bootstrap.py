"""95% percentile intervals, from resampling whole scenes or, where they are few, frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lidar_gate.arrays import Array

RESAMPLES = 1000
MIN_SCENES = 10


@dataclass(frozen=True)
class Measurement:
    value: float
    """Not a number where it is undefined."""
    low: float
    high: float
    count: int
    """The objects that it rests on."""
    ceiling: float = np.inf
    """What a perfect detector would score, where few objects hold that down."""


class Bootstrap:
    def __init__(self, scene_of_frame: Sequence[str]) -> None:
        scenes, scene = np.unique(np.array(scene_of_frame, dtype=str), return_inverse=True)
        self._unit = scene if len(scenes) >= MIN_SCENES else np.arange(len(scene))
        self._units = len(set(self._unit))

    @cached_property
    def weights(self) -> Array:
        """`(1 + RESAMPLES, frames)`: how often each frame is drawn. Row 0 is the run itself."""
        weights = np.ones((1 + RESAMPLES, len(self._unit)), dtype=np.int16)
        if self._units:
            even = np.full(self._units, 1 / self._units)
            draws = np.random.default_rng(0).multinomial(self._units, even, RESAMPLES)
            weights[1:] = draws[:, self._unit]
        return weights

    def totals(self, frame: Array, values: Array) -> Array:
        """Per resample, the sum of some values, each of which belongs to a frame."""
        return self.weights @ np.bincount(frame, values, minlength=len(self._unit))

    def measurement(self, resampled: Array, count: int, ceiling: float = np.inf) -> Measurement:
        defined = resampled[1:][np.isfinite(resampled[1:])]
        low = high = np.nan
        if self._units > 1 and len(defined):
            low, high = np.quantile(defined, [0.025, 0.975])
        return Measurement(float(resampled[0]), float(low), float(high), int(count), ceiling)


def ratio(numerator: Array, denominator: Array | int) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return numerator / denominator
