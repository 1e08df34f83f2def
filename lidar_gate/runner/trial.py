"""The outcome of one (model, attack, frame), and its file."""

import io
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.errors import GateError
from lidar_gate.files import write_atomically
from lidar_gate.geometry.matching import ScoredBoxes

FORMAT = 1


@dataclass(frozen=True)
class SearchRecord:
    targets: int = 0
    """The objects that there were to aim at."""
    gradients: int = 0
    predictions: int = 0
    gradient_fault: str | None = None
    budget_fault: str | None = None


@dataclass(frozen=True)
class Trial:
    boxes: Array
    labels: Array
    """Of every labelled object, under test or not."""
    points: Array
    """Per object, on the clean cloud."""
    points_after: Array
    extras: Mapping[str, Array]
    found: Mapping[str, ScoredBoxes]
    """By view: `clean` and, under an attack, `attacked`, `control`, `inner` and `outer`."""
    record: SearchRecord = field(default_factory=SearchRecord)

    def save(self, path: Path) -> None:
        head = {"format": FORMAT, "record": asdict(self.record)}
        head |= {"views": list(self.found), "extras": list(self.extras)}
        arrays = {name: getattr(self, name) for name in _PER_OBJECT}
        arrays |= {f"extras.{name}": value for name, value in self.extras.items()}
        for view, found in self.found.items():
            arrays |= {f"{view}.{name}": value for name, value in vars(found).items()}
        buffer = io.BytesIO()
        np.savez(buffer, head=json.dumps(head), **arrays)
        write_atomically(path, buffer.getvalue())

    @classmethod
    def load(cls, path: Path) -> "Trial":
        try:
            with path.open("rb") as file, np.load(file) as arrays:
                head = json.loads(str(arrays["head"]))
                if head["format"] != FORMAT:
                    raise GateError(f"{path}: a trial in format {head['format']}, not {FORMAT}")
                return cls(
                    **{name: arrays[name] for name in _PER_OBJECT},
                    extras={name: arrays[f"extras.{name}"] for name in head["extras"]},
                    found={
                        view: ScoredBoxes(*(arrays[f"{view}.{name}"] for name in _PER_DETECTION))
                        for view in head["views"]
                    },
                    record=SearchRecord(**head["record"]),
                )
        except (OSError, EOFError, ValueError, KeyError, RuntimeError, BadZipFile) as error:
            raise GateError(f"{path}: not a readable trial ({error})") from None


_PER_OBJECT = ("boxes", "labels", "points", "points_after")
_PER_DETECTION = ("boxes", "scores", "labels")
