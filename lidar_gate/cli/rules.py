"""Gathers a run's limit rules, and refuses one that could never apply."""

import importlib.util
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from lidar_gate import criteria
from lidar_gate.attacks.catalog import ALL_ATTACKS, CORRUPTIONS
from lidar_gate.cli.config_file import read_config
from lidar_gate.cli.extensions import load_plugins
from lidar_gate.cli.names import attack_name, one_of
from lidar_gate.criteria.catalog import CRITERIA, DENSITIES, WITHOUT_ATTACK
from lidar_gate.criteria.limits import Limit, Limits, Rule
from lidar_gate.datasets.catalog import DATASETS
from lidar_gate.detectors.models import MMDET3D, demo_file, outside_source
from lidar_gate.detectors.variants import USUAL_VARIANTS, VARIANTS
from lidar_gate.errors import GateError
from lidar_gate.runner.plan import NO_ATTACK, Plan

_DEFAULTS = Path(criteria.__file__).with_name("default_limits.toml")
# Recall is not tested in these slices, but it guards their attack tests.
_GUARD_SLICES = ("all", *DENSITIES)
_FRACTIONS = (
    *("asr", "ap", "recall", "ap_drop", "confidence_drop", *CRITERIA["invariants"]),
    *("transfer_asr", "survival", "resilience"),
)


def gather_limits(rules: Sequence[Rule], path: Path, tables: Collection[str], plan: Plan) -> Limits:
    users = []
    for number, rule in enumerate(rules, start=1):
        origin = f"{path.name}, limit number {number}"
        try:
            users.append(Limit(_checked(rule, path.parent, tables, plan), origin, is_users=True))
        except GateError as error:
            raise GateError(f"{path}: limit, number {number}: {error}") from None
    demos = [
        Limit(rule.model_copy(update={"model": name}), "the demo's own limits", is_users=False)
        for name, model in plan.models.items()
        if model.has_demo_weights and (plan.dataset, plan.recipe) == ("simulated", "standard")
        for rule in read_config(demo_file(model.source, "toml")).limit
    ]
    defaults = [
        Limit(rule, "the default", is_users=False)
        for rule in [*read_config(_DEFAULTS).limit, *load_plugins(plan.plugins)]
    ]
    return Limits([users, demos, defaults])


def _checked(rule: Rule, folder: Path, tables: Collection[str], plan: Plan) -> Rule:
    model = rule.model and _model_name(rule.model, folder, tables, plan)
    return usual_spelling(rule).model_copy(update={"model": model})


def usual_spelling(rule: Rule) -> Rule:
    # Validity checks have no limit to loosen.
    limited = {name: metrics for name, metrics in CRITERIA.items() if name != "validity"}
    metric = one_of("metric", rule.metric, (m for metrics in limited.values() for m in metrics))
    names = {"metric": metric}
    having = [criterion for criterion, metrics in limited.items() if metric in metrics]
    if rule.criterion is not None:
        names["criterion"] = one_of(f"criterion for {metric}", rule.criterion, having)
        having = [names["criterion"]]
    if rule.slice is not None:
        slices = [each for criterion in having for each in limited[criterion][metric]]
        slices += _GUARD_SLICES if metric == "recall" else ()
        names["slice"] = one_of(f"slice for {metric}", rule.slice, slices)
    if rule.attack is not None and having[0] in WITHOUT_ATTACK:
        names["attack"] = one_of(f"attack for {metric}", rule.attack, [NO_ATTACK])
    elif rule.attack is not None and having[0] == "overall":
        group = ALL_ATTACKS if metric == "survival" else CORRUPTIONS
        names["attack"] = one_of(f"attack for {metric}", rule.attack, [group])
    elif rule.attack is not None:
        names["attack"] = attack_name(rule.attack)
    if rule.dataset is not None:
        names["dataset"] = one_of("dataset", rule.dataset, DATASETS)
    if metric in _FRACTIONS and rule.bound > 1:
        raise GateError(f"{metric} is a fraction, not a percentage: {rule.bound:g} is above 1")
    return rule.model_copy(update=names)


def _model_name(name: str, folder: Path, tables: Collection[str], plan: Plan) -> str:
    if name in plan.models or name in tables:
        return name
    if ":" not in name:
        return one_of("model", name, [*plan.models, *tables, *USUAL_VARIANTS, *VARIANTS])
    # The same file may be spelt another way on the command line.
    source = outside_source(name, folder)
    for model in plan.models.values():
        if model.source == source and ":" in model.name:
            return model.name
    where = source.rpartition(":")[0]
    with suppress(ImportError, ValueError):
        if source.startswith(MMDET3D) or where.endswith(".py") or importlib.util.find_spec(where):
            return name
    raise GateError(f"there is no module {where}, for the model {name}")
