"""95% percentile intervals, from resampling whole scenes or, where they are few, runs of frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lidar_gate.arrays import Array

RESAMPLES = 1000
MIN_SCENES = 10
_RUNS = 20
_LEAVE_OUTS = 40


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
    leave_outs: tuple[float, ...] = ()
    """The value with each of a few groups of frames left out, for a comparison with a baseline."""

    def figure(self, scale: float = 1) -> list[float | None]:
        """For a report: the value, the ends of its interval, and the count."""
        numbers = scale * self.value, scale * self.low, scale * self.high, self.count
        return [round(x, 5) if np.isfinite(x) else None for x in numbers]


UNKNOWN = Measurement(np.nan, np.nan, np.nan, 0)


def units_of(scene_of_frame: Sequence[str]) -> Array:
    """Per frame, the unit that is drawn as a whole. Frames come in the order of recording."""
    scenes, scene = np.unique(np.array(scene_of_frame, dtype=str), return_inverse=True)
    if len(scenes) >= MIN_SCENES:
        return scene
    # Neighbouring frames show the same objects, so they stay together as far as they can.
    place = scene.argsort(kind="stable").argsort()
    return place * min(_RUNS, len(scene)) // max(1, len(scene))


@lru_cache(maxsize=1)
def _draws(units: int) -> Array:
    """Made in place and shared, since on thousands of units it is the largest thing in memory."""
    draws, rng = np.ones((1 + RESAMPLES + min(units, _LEAVE_OUTS), units)), np.random.default_rng(0)
    for row in draws[1 : 1 + RESAMPLES] if units else ():
        row[:] = rng.multinomial(units, np.full(units, 1 / units))
    for group, row in enumerate(draws[1 + RESAMPLES :]):
        row[group::_LEAVE_OUTS] = 0
    return draws


@dataclass(frozen=True)
class Bootstrap:
    unit: Array
    """Per frame."""
    draws: Array
    """`(rows, units)`: how often each unit is drawn. The run itself, resamples, then leave-outs."""

    @classmethod
    def over(cls, scene_of_frame: Sequence[str]) -> "Bootstrap":
        unit = units_of(scene_of_frame)
        return cls(unit, _draws(int(unit.max(initial=-1)) + 1))

    @classmethod
    def once(cls, frames: int) -> "Bootstrap":
        return cls(np.zeros(frames, dtype=np.int64), np.ones((1, 1)))

    @property
    def frames(self) -> Array:
        """Per row, how many are drawn."""
        return self.totals(np.arange(len(self.unit)), np.ones(len(self.unit)))

    def totals(self, frame: Array, values: Array) -> Array:
        """Per row, the sum of some values, each of which belongs to a frame."""
        return self.draws @ np.bincount(self.unit[frame], values, minlength=self.draws.shape[1])

    def running_totals(self, frame: Array, step: Array, steps: int, values: Array) -> Array:
        """`(rows, steps)`: the same for the values of each step and those before it."""
        cell, units = self.unit[frame] * steps + step, self.draws.shape[1]
        sums = np.bincount(cell, values, minlength=units * steps).reshape(units, steps)
        return (self.draws @ sums).cumsum(axis=1)

    def leave_outs(self, resampled: Array) -> Array:
        return resampled[1 + RESAMPLES :]

    def measurement(self, resampled: Array, count: int, ceiling: float = np.inf) -> Measurement:
        drawn = resampled[1 : 1 + RESAMPLES]
        defined, parts = drawn[np.isfinite(drawn)], tuple(self.leave_outs(resampled).tolist())
        low = high = np.nan
        if self.draws.shape[1] > 1 and len(defined):
            low, high = np.quantile(defined, [0.025, 0.975])
        return Measurement(float(resampled[0]), float(low), float(high), int(count), ceiling, parts)


def ratio(numerator: Array, denominator: Array | int) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return numerator / denominator
