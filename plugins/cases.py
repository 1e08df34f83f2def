"""Makes one test of each model, attack and slice, with markers to select it by."""

import re
from collections.abc import Generator, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import pytest

from lidar_gate.attacks.catalog import ALL_ATTACKS, CORRUPTIONS, attack_words, groups_of
from lidar_gate.cli.launch import suite_folder
from lidar_gate.cli.session import GATE, Gate
from lidar_gate.criteria.catalog import CRITERIA, WITHOUT_ATTACK
from lidar_gate.detectors.models import Model
from lidar_gate.runner.plan import NO_ATTACK


def _marker_name(model: Model) -> str:
    name = re.sub(r"\W", "_", model.family).strip("_")
    # A model called `skip` or `distance` must not take on that marker's meaning.
    taken = {"", "skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings"}
    return f"model_{name}" if name in {*taken, *CRITERIA, *attack_words(), NO_ATTACK} else name


def pytest_configure(config: pytest.Config) -> None:
    if GATE not in config.stash:
        return
    models = config.stash[GATE].settings.plan.models.values()
    kinds = {
        "criterion": CRITERIA,
        "attack": [NO_ATTACK, *attack_words()],
        "model": map(_marker_name, models),
    }
    for kind, names in kinds.items():
        for name in names:
            config.addinivalue_line("markers", f"{name}: the gate's tests of this {kind}")
    everything = [suite_folder(), *config.stash[GATE].settings.plan.plugins]
    config.args = [_located(arg) for arg in config.option.file_or_dir] or list(map(str, everything))


def _located(arg: str) -> str:
    """A test id that was copied from a report works from any folder."""
    file = arg.partition("::")[0]
    in_suite = not Path(file).exists() and (suite_folder() / file).is_file()
    return str(suite_folder() / arg) if in_suite else arg


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    gate = metafunc.config.stash[GATE]
    names = [name for name in ("model", "attack", "slice_name") if name in metafunc.fixturenames]
    if "model" not in names:
        return
    cases = {}
    for model in gate.settings.plan.models.values():
        for attack, slice_name in _attacks_and_slices(metafunc.definition, gate, model.name):
            full = {"model": model.name, "attack": attack, "slice_name": slice_name}
            values = tuple(full[name] for name in names)
            has_mark = "attack" in names and attack != ALL_ATTACKS
            marks = [_marker_name(model), *(attack, *groups_of(attack)) * has_mark]
            cases[values] = pytest.param(*values, marks=[getattr(pytest.mark, m) for m in marks])
    metafunc.parametrize(names, list(cases.values()))


def _attacks_and_slices(test: pytest.Function, gate: Gate, model: str) -> Iterator[tuple[str, str]]:
    """A gate test is marked with its criterion, and named after its metric."""
    criterion = next((mark.name for mark in test.iter_markers() if mark.name in CRITERIA), "")
    metric = test.originalname.removeprefix("test_")
    for attack in _attacks_of(criterion, metric, gate, model):
        for slice_name in CRITERIA.get(criterion, {}).get(metric, ["all"]):
            yield attack, slice_name


def _attacks_of(criterion: str, metric: str, gate: Gate, model: str) -> list[str]:
    plan = gate.settings.plan
    searches, corruptions = plan.members(ALL_ATTACKS), plan.members(CORRUPTIONS)
    by_metric = {
        "median_budget": list(filter(plan.has_curve, plan.attacks)),
        "transfer_asr": searches * (len(plan.models) > 1),
        "survival": [ALL_ATTACKS] * (len(searches) > 1),
        "resilience": [CORRUPTIONS] * bool(corruptions),
        "corruption_error": [CORRUPTIONS] * bool(corruptions and gate.settings.baseline),
    }
    if criterion in WITHOUT_ATTACK:
        return [NO_ATTACK]
    if criterion == "validity":
        return [attack for attack in plan.attacks if metric in gate.checks(model, attack)]
    return by_metric.get(metric, list(plan.attacks))


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem() -> Generator[None, Any, Any]:
    """What applies to none of the attacks is no test, and not a skipped one."""
    made = yield
    return [x for x in made if not x.name.endswith("[NOTSET]")] if isinstance(made, list) else made


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """The tests of one model and attack read the same trials, so they run together."""
    plan = config.stash[GATE].settings.plan
    pairs = {pair: n for n, pair in enumerate(product(plan.models, plan.headings))}

    def place(item: pytest.Item) -> int:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        pair = str(given.get("model")), str(given.get("attack", NO_ATTACK))
        return pairs.get(pair, len(pairs))

    items.sort(key=place)
