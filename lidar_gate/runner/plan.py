"""Everything that decides a run's trials."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lidar_gate.attacks.budget import Budget
from lidar_gate.datasets.catalog import DatasetKind
from lidar_gate.datasets.frame import Dataset
from lidar_gate.detectors.models import Model

NO_ATTACK = "none"
_LOWEST_REPORTED_SCORE = 0.10


@dataclass(frozen=True)
class Matching:
    radius_m: float
    score_threshold: float
    inner_scale: float

    @property
    def lost_below(self) -> float:
        return min(_LOWEST_REPORTED_SCORE, self.score_threshold)


@dataclass(frozen=True)
class Plan:
    models: Mapping[str, Model]
    ignored_classes: tuple[str, ...]
    dataset: str
    dataset_kind: DatasetKind
    reader: Dataset
    split: str
    frames: Mapping[str, str]
    """The chosen frames' ids, in the order of recording, each with its scene."""
    split_frames: int
    """How many there were to choose from."""
    attacks: Mapping[str, Budget]
    recipe: Literal["standard", "paper"]
    matching: Matching
    seed: int
    device: str
    reuse: bool
    report_dir: Path
    hang_after_s: float | None
    plugins: tuple[Path, ...]
