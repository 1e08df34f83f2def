"""The table of criteria, their metrics and their slices."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from lidar_gate.arrays import Array

# Raised whenever a metric changes its meaning, since that voids every baseline.
METRICS_VERSION = 1

GROUPS = ("car", "safety_critical")
DISTANCES = ("near", "mid", "far")
DENSITIES = ("sparse", "medium", "dense")
REGIONS = ("inner", "outer")
SLICES = ("all", *GROUPS, *DISTANCES, *DENSITIES)

CRITERIA: dict[str, dict[str, tuple[str, ...]]] = {
    "clean": {
        "ap": GROUPS,
        "recall": GROUPS + DISTANCES,
        "fp_per_frame": GROUPS,
        "turned_share": ("car",),
    },
    "invariants": dict.fromkeys(
        ["reordered", "duplicated", "out_of_range", "shifted", "turned", "batched", "tiny_clouds"],
        ("all",),
    ),
    "classification": dict.fromkeys(
        ["asr", "ap_drop", "confidence_drop", "delta_fp", "delta_fn"], ("all", *GROUPS)
    ),
    "localization": dict.fromkeys(
        ["translation_increase_m", "scale_increase", "yaw_increase_rad"], ("all",)
    ),
    "distance": {"asr": DISTANCES},
    "density": {"asr": DENSITIES},
    "region": {"asr": REGIONS},
    "curve": {"median_budget": ("all",)},
    "transfer": {"transfer_asr": ("all",)},
    "overall": dict.fromkeys(["survival", "resilience", "corruption_error"], ("all",)),
    "validity": dict.fromkeys(
        [
            *("gradient", "budget", "repeatable", "agreement", "direction"),
            *("progress", "control", "large_budget", "black_box"),
            *("edited", "reads_cloud", "coverage"),
        ],
        ("all",),
    ),
}
WITHOUT_ATTACK = ("clean", "invariants")
# Not held against a baseline. The last two change with the run's choice of models and attacks.
NOT_COMPARED = ("invariants", "validity", "transfer", "overall")


@dataclass(frozen=True)
class Case:
    """What one test is about."""

    model: str
    dataset: str
    attack: str
    criterion: str
    metric: str
    slice: str


class CriteriaSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    match_radius_m: float = Field(default=2.0, gt=0)
    score_threshold: float = Field(default=0.15, gt=0, lt=1)
    inner_scale: float = Field(default=0.8, gt=0, lt=1)
    min_objects: int = Field(default=10, gt=0)
    distance_edges_m: Annotated[list[float], Field(min_length=3, max_length=3)] = [20, 35, 50]
    """Where near, mid and far end."""
    density_edges: Annotated[list[int], Field(min_length=2, max_length=2)] = [20, 100]
    """The point counts at which medium and dense begin."""

    @field_validator("distance_edges_m", "density_edges")
    @classmethod
    def _rising(cls, edges: list[float]) -> list[float]:
        if edges[0] <= 0 or sorted(set(edges)) != edges:
            raise ValueError("the edges must be above zero, and rise")
        return edges

    def in_bin(self, name: str, distance_m: Array, points: Array) -> Array:
        """Which objects lie in a distance or a density slice."""
        if name in DISTANCES:
            return np.digitize(distance_m, self.distance_edges_m) == DISTANCES.index(name)
        return np.digitize(points, self.density_edges) == DENSITIES.index(name)
