"""The table of input defences, and how one is written."""

import math
from typing import NamedTuple

from lidar_gate.errors import GateError, unknown

# Each with its parameter's name, default and largest value.
_DEFENCES = {
    "outlier_removal": ("deviations", 2.0, 100.0),
    "subsampling": ("share", 0.7, 1.0),
    "quantisation": ("step_m", 0.05, 1.0),
    "noise": ("sigma_m", 0.02, 1.0),
}


class Defence(NamedTuple):
    name: str
    value: float

    @classmethod
    def parse(cls, written: str) -> "Defence":
        """From NAME or NAME=VALUE."""
        name, _, number = written.partition("=")
        name = name.strip().lower().replace("-", "_").replace("quantiz", "quantis")
        if name not in _DEFENCES:
            raise unknown("defence", written, _DEFENCES)
        parameter, default, largest = _DEFENCES[name]
        try:
            value = float(number or default)
        except ValueError:
            value = math.nan
        if not 0 < value <= largest:
            raise GateError(f"{written}: its {parameter} must be above 0, and at most {largest:g}")
        return cls(name, value)

    def __str__(self) -> str:
        return f"{self.name}={self.value:g}"
