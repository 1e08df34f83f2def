"""Everything that decides a run's trials."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.catalog import ALL_ATTACKS, CORRUPTIONS, groups_of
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


class Shard(NamedTuple):
    number: int
    """From 1."""
    of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"

    @property
    def name(self) -> str:
        return f"shard-{self.number}-of-{self.of}"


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
    curve: bool = False
    shard: Shard | None = None

    def has_curve(self, attack: str) -> bool:
        return self.curve and self.attacks[attack].knob is not None

    def members(self, group: str) -> list[str]:
        """The run's corruptions, or its other attacks. Of any other name, none."""
        return [n for n in self.attacks if group == (CORRUPTIONS if groups_of(n) else ALL_ATTACKS)]

    @property
    def headings(self) -> list[str]:
        """All that a test's attack can be, in the reports' order."""
        return [NO_ATTACK, *self.attacks, ALL_ATTACKS, CORRUPTIONS]

    @property
    def shard_file(self) -> Path:
        return self.report_dir.with_suffix(".zip")
