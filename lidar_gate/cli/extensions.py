"""Loads a user's plugin files, whose hooks add attacks, datasets and criteria to the tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lidar_gate.attacks.catalog import ALL_ATTACKS, ATTACKS, AttackKind, attack_words
from lidar_gate.criteria.catalog import CRITERIA, SLICES
from lidar_gate.criteria.limits import Rule
from lidar_gate.datasets.catalog import DATASETS, DatasetKind
from lidar_gate.errors import GateError

_HOOKS = ("lidar_gate_attacks", "lidar_gate_datasets", "lidar_gate_criteria")
_LOADED: dict[Path, list[Rule]] = {}


def load_plugins(paths: Sequence[Path]) -> list[Rule]:
    """Once in each process. Gives the default limits of the criteria that they add."""
    for path in paths:
        if path not in _LOADED:
            from lidar_gate.detectors.checked import blame
            from lidar_gate.detectors.loading import import_source

            if not path.is_file():
                raise GateError(f"{path}: no such plugin file")
            hooks = vars(import_source(str(path)))
            if odd := [n for n in hooks if n.startswith("lidar_gate_") and n not in _HOOKS]:
                raise GateError(f"{path}: {odd[0]} is none of the hooks {', '.join(_HOOKS)}")
            with blame(f"a hook of {path}"):
                _LOADED[path] = _register(path, *(hooks.get(name, dict)() for name in _HOOKS))
    return [rule for path in paths for rule in _LOADED[path]]


def _register(
    path: Path,
    attacks: dict[str, AttackKind],
    datasets: dict[str, DatasetKind],
    criteria: dict[str, list[Rule]],
) -> list[Rule]:
    def add(table: dict[str, Any], name: str, row: object) -> None:
        if name in (*table, "none", ALL_ATTACKS, *attack_words()) or not (
            name.isidentifier() and name.islower()
        ):
            raise GateError(f"{path}: the name {name!r} is taken, or is not a lower-case word")
        table[name] = row

    for name, attack in attacks.items():
        add(ATTACKS, name, attack)
    for name, dataset in datasets.items():
        add(DATASETS, name, dataset)
    for name, rules in criteria.items():
        taken = {metric for metrics in CRITERIA.values() for metric in metrics}
        if any(rule.metric in taken or (rule.slice or "all") not in SLICES for rule in rules):
            raise GateError(
                f"{path}: {name} needs new metrics, and slices among {', '.join(SLICES)}"
            )
        slices = {
            r.metric: tuple(o.slice or "all" for o in rules if o.metric == r.metric) for r in rules
        }
        add(CRITERIA, name, slices)
    return [rule for rules in criteria.values() for rule in rules]
