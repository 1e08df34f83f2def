"""What a plugin of your own is written with. See docs/extending.md."""

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.catalog import AttackKind
from lidar_gate.attacks.edits import Added, Edit, Moved, Removed
from lidar_gate.attacks.objectives import peak_scores, presence
from lidar_gate.attacks.queries import Gradient, Predict, Search
from lidar_gate.attacks.scene import Scene
from lidar_gate.cli.expect import Expect
from lidar_gate.criteria.limits import Rule
from lidar_gate.criteria.metrics import mean_of
from lidar_gate.criteria.trials import Trials
from lidar_gate.datasets.catalog import DatasetKind
from lidar_gate.datasets.frame import USUAL_SWEEPS, Dataset, Frame, Sweeps

__all__ = [
    "USUAL_SWEEPS",
    "Added",
    "AttackKind",
    "Budget",
    "Dataset",
    "DatasetKind",
    "Edit",
    "Expect",
    "Frame",
    "Gradient",
    "Moved",
    "Predict",
    "Removed",
    "Rule",
    "Scene",
    "Search",
    "Sweeps",
    "Trials",
    "mean_of",
    "peak_scores",
    "presence",
]
