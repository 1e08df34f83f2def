"""The table of attacks and their budgets. It imports no attack, so that reading it is quick."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from lidar_gate.attacks.budget import Budget

Preset = Literal["smoke", "standard", "paper"]
Access = Literal["predict", "candidates", "feature_module"]

CORRUPTIONS, ALL_ATTACKS = "corruptions", "all"

_SMOKE_STEPS_DIVISOR = 4
_FAR_MORE = {"max_shift_m": 2, "points_per_object": 30}


@dataclass(frozen=True)
class AttackKind:
    """The attack NAME is the functions `standard` and `paper` in `lidar_gate.attacks.NAME`."""

    short_name: str
    access: Access
    """The most that it asks of a detector."""
    keys: frozenset[str]
    """The budget keys that mean something to it."""
    standard: Budget
    paper: Budget
    by_default: bool = True
    rival: str | None = None
    """The black-box attack that makes the same kind of edit."""
    search: Callable[..., Any] | None = None
    """For an attack from a plugin, which has one search for every preset."""
    version: int = 1
    """Raised whenever the search changes, since that voids every baseline."""
    corruption: str | None = None
    """For a severity of a corruption, its function in `lidar_gate.attacks.corruptions`."""

    @property
    def groups(self) -> tuple[str, ...]:
        """The other names that select it."""
        return (self.corruption, CORRUPTIONS) if self.corruption else ()

    def budget(self, preset: Preset) -> Budget:
        if preset == "smoke":
            steps = math.ceil(self.standard.steps / _SMOKE_STEPS_DIVISOR)
            return self.standard.model_copy(update={"steps": steps})
        return self.paper if preset == "paper" else self.standard

    def far_larger(self, budget: Budget) -> Budget:
        """Bounds that no sound detector withstands, for the standard search."""
        ours, usual = budget.bounds, self.standard.bounds
        # Added points tell when they are many and close to the object.
        factors = _FAR_MORE if "points_per_object" in usual else {}
        bounds = {
            key: factors.get(key, 10) * max(value, ours.get(key, 0)) for key, value in usual.items()
        }
        bounds |= {"max_share": 1.0} if "max_share" in bounds else {}
        return self.standard.model_copy(update=bounds | {"steps": min(self.standard.steps, 5)})

    def rival_budget(self, budget: Budget) -> Budget:
        """The same bounds, and effort in the same proportion as the presets have."""
        theirs = ATTACKS[self.rival or ""].standard
        steps = math.ceil(theirs.steps * budget.steps / self.standard.steps)
        return budget.model_copy(update={"steps": steps, "queries": steps + 1})


_MOVES = frozenset({"max_shift_m", "steps"})
_ADDS = _MOVES | {"max_points", "points_per_object"}
# The study bounds each axis by 0.3 m, and a budget bounds the distance.
_PAPER_SIGN_SHIFT_M = 0.3 * math.sqrt(3)

ATTACKS = {
    "attachment": AttackKind(
        "PA",
        "candidates",
        _ADDS,
        standard=Budget(points_per_object=10, max_shift_m=0.3, steps=20),
        paper=Budget(max_points=1024, steps=500),
        rival="lidattack",
        version=2,
    ),
    "detachment": AttackKind(
        "PD",
        "candidates",
        frozenset({"max_points", "max_share", "steps"}),
        standard=Budget(max_share=0.4, steps=12),
        paper=Budget(max_points=1024, steps=64),
        version=2,
    ),
    "perturbation": AttackKind(
        "PB",
        "candidates",
        _MOVES,
        standard=Budget(max_shift_m=0.05, steps=20),
        paper=Budget(steps=500),
        version=2,
    ),
    "non_end_to_end": AttackKind(
        "NE",
        "feature_module",
        _MOVES,
        standard=Budget(max_shift_m=0.05, steps=20),
        paper=Budget(steps=40),
    ),
    "lidattack": AttackKind(
        "LiD",
        "predict",
        _ADDS | {"queries"},
        standard=Budget(points_per_object=10, max_shift_m=0.3, steps=60, queries=2000),
        paper=Budget(max_points=100, steps=100, queries=2000),
        version=2,
    ),
    "fgsm": AttackKind(
        "FGSM",
        "candidates",
        frozenset({"max_shift_m"}),
        standard=Budget(max_shift_m=0.1),
        paper=Budget(max_shift_m=_PAPER_SIGN_SHIFT_M),
        by_default=False,
    ),
    "pgd": AttackKind(
        "PGD",
        "candidates",
        _MOVES,
        standard=Budget(max_shift_m=0.05, steps=20),
        paper=Budget(max_shift_m=_PAPER_SIGN_SHIFT_M, steps=1000),
        by_default=False,
    ),
}

SEVERITIES = ("light", "moderate", "heavy")
_CORRUPTIONS: dict[str, tuple[str, tuple[float, float, float]]] = {
    "fog": ("visibility_m", (600, 200, 80)),
    "snow": ("snow_mm_per_h", (0.5, 1.5, 4.0)),
    "wet_ground": ("water_mm", (0.4, 0.8, 1.2)),
    "motion_blur": ("blur_m", (0.03, 0.06, 0.12)),
    "missing_beams": ("share", (0.25, 0.5, 0.75)),
    "crosstalk": ("share", (0.01, 0.05, 0.2)),
    "incomplete_echo": ("share", (0.5, 0.75, 0.9)),
    "low_resolution": ("one_beam_in", (2, 3, 4)),
}
ATTACKS |= {
    f"{name}_{severity}": AttackKind(
        f"{name}_{severity}",
        "predict",
        frozenset({key}),
        standard=Budget.model_validate({key: values[number]}),
        paper=Budget.model_validate({key: values[number]}),
        by_default=False,
        corruption=name,
    )
    for name, (key, values) in _CORRUPTIONS.items()
    for number, severity in enumerate(SEVERITIES)
}


def groups_of(attack: str) -> tuple[str, ...]:
    return ATTACKS[attack].groups if attack in ATTACKS else ()


def family_of(attack: str) -> str:
    """A severity's corruption, or else the attack itself."""
    return (*groups_of(attack), attack)[0]


def attack_words() -> list[str]:
    """Every name that selects one attack or several."""
    return list(dict.fromkeys(word for name in ATTACKS for word in (*groups_of(name), name)))
