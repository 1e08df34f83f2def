"""What the datasets' scorers have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.criteria.bootstrap import Bootstrap
from lidar_gate.runner.trial import Trial

Named = dict[str, float]


class ClassAp(NamedTuple):
    resampled: Array
    """Per row of the bootstrap. Not a number where there is no object."""
    objects: int
    ceiling: float = 1.0
    """What a perfect detector would score."""


class Figures(TypedDict):
    overall: Named
    classes: dict[str, Named]
    """Those that have objects."""
    notes: list[str]


class BaseScorer(ABC):
    """One view of some frames."""

    def __init__(self, trials: Sequence[Trial], view: str) -> None:
        self.trials, self.view = trials, view
        self.once = Bootstrap.once(len(trials))

    @abstractmethod
    def class_ap(self, label: int, name: str, bootstrap: Bootstrap) -> ClassAp:
        """The AP that the gate's `ap` and `ap_drop` rest on."""

    def figures(self, classes: Mapping[int, str]) -> Figures:
        """What the official evaluator would print."""
        aps = {name: self.class_ap(label, name, self.once) for label, name in classes.items()}
        by_class = {name: {"AP": float(ap.resampled[0])} for name, ap in aps.items() if ap.objects}
        return {"overall": class_means(by_class.values()), "classes": by_class, "notes": []}


def class_means(classes: Iterable[Named]) -> Named:
    """Each figure's mean over the classes that have it, named with a leading m."""
    values: dict[str, list[float]] = {}
    for figures in classes:
        for name, value in figures.items():
            values.setdefault(name, []).append(value)
    return {f"m{name}": float(np.mean(each)) for name, each in values.items()}
