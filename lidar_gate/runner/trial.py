"""The outcome of one (model, attack, frame), and its file."""

import io
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.errors import GateError, named
from lidar_gate.files import write_atomically
from lidar_gate.geometry.matching import ScoredBoxes

FORMAT = 1
_EXTRA = "extras."
# A curve's views, outwards from the run's own budget, each with its multiple of that.
CURVE_DOWN, CURVE_UP = {"half": 0.5, "quarter": 0.25}, {"double": 2.0, "fourfold": 4.0}


def judged_views(fingerprint: str) -> dict[str, str]:
    """The names under which a trial keeps what another detector found in its clouds."""
    return {view: f"{view} {fingerprint}" for view in ("clean", "attacked")}


@dataclass(frozen=True)
class SearchRecord:
    targets: int = 0
    """The objects that there were to aim at."""
    gradients: int = 0
    predictions: int = 0
    gradient_fault: str | None = None
    budget_fault: str | None = None
    probes: Mapping[str, list[int]] = field(default_factory=dict)
    """On a few frames, the counts behind the costly validity checks."""
    edited: bool = False
    overlooked: int = 0
    """The objects that the detector finds, and the surrogate which was searched does not."""
    judge_faults: Mapping[str, str] = field(default_factory=dict)
    """By fingerprint, why another detector could not judge the cloud."""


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
    velocities_mps: Array | None = None
    """Per clean detection, if the detector gives them. Only the clean trial has them."""
    excerpts: Array | Path | None = None
    """See `excerpts_of`. They are seldom needed, so a loaded trial holds only its file's path."""
    frame_digest: str = ""

    def excerpt(self, number: int) -> Array:
        rows = self.excerpts
        if isinstance(rows, Path):
            with named(rows, "not a readable trial"), np.load(rows) as arrays:
                rows = arrays["excerpts"]
        return np.zeros((0, 4)) if rows is None else rows[rows[:, 0] == number, 1:].astype(float)

    def to_bytes(self) -> bytes:
        """A zip of few arrays, since each costs more to open than to read."""
        sizes = {view: len(found.scores) for view, found in self.found.items()}
        head = {"format": FORMAT, "record": asdict(self.record), "views": sizes}
        head["frame"] = self.frame_digest
        found = [np.column_stack([f.boxes, f.scores, f.labels]) for f in self.found.values()]
        arrays: dict[str, Any] = {
            "objects": np.column_stack([self.boxes, self.labels, self.points, self.points_after]),
            "found": np.concatenate(found).astype(np.float32),
            **{_EXTRA + name: values for name, values in self.extras.items()},
            **({} if self.velocities_mps is None else {"velocities_mps": self.velocities_mps}),
        }
        if isinstance(self.excerpts, np.ndarray):
            arrays["excerpts"] = self.excerpts
        buffer = io.BytesIO()
        np.savez(buffer, head=json.dumps(head), **arrays)
        return buffer.getvalue()

    def save(self, path: Path) -> None:
        write_atomically(path, self.to_bytes())

    @classmethod
    def load(cls, path: Path) -> "Trial":
        with named(path, "not a readable trial"), path.open("rb") as file, np.load(file) as arrays:
            head = json.loads(str(arrays["head"]))
            if head["format"] != FORMAT:
                raise GateError(f"{path}: a trial in format {head['format']}, not {FORMAT}")
            objects = arrays["objects"]
            labels, points, points_after = objects[:, 7:].astype(np.int64).T
            views = np.split(arrays["found"], np.cumsum(list(head["views"].values())))
            return cls(
                objects[:, :7].astype(np.float32),
                labels,
                points,
                points_after,
                {n.removeprefix(_EXTRA): arrays[n] for n in arrays if n.startswith(_EXTRA)},
                {
                    view: ScoredBoxes(rows[:, :7], rows[:, 7], rows[:, 8].astype(np.int16))
                    for view, rows in zip(head["views"], views, strict=False)
                },
                SearchRecord(**head["record"]),
                arrays.get("velocities_mps"),
                path if "excerpts" in arrays.files else None,
                head.get("frame", ""),
            )
