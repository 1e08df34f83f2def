"""Makes one test of each model, attack and slice, with markers to select it by."""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import pytest

from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.cli.launch import suite_folder
from lidar_gate.cli.session import GATE
from lidar_gate.criteria import validity
from lidar_gate.criteria.catalog import CRITERIA, WITHOUT_ATTACK
from lidar_gate.detectors.models import Model
from lidar_gate.runner.plan import NO_ATTACK, Plan


def _marker_name(model: Model) -> str:
    name = re.sub(r"\W", "_", model.family).strip("_")
    # A model called `skip` or `distance` must not take on that marker's meaning.
    taken = {"", "skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings"}
    return f"model_{name}" if name in {*taken, *CRITERIA, *ATTACKS, NO_ATTACK} else name


def pytest_configure(config: pytest.Config) -> None:
    if GATE not in config.stash:
        return
    models = config.stash[GATE].settings.plan.models.values()
    kinds = {
        "criterion": CRITERIA,
        "attack": [NO_ATTACK, *ATTACKS],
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
    plan = metafunc.config.stash[GATE].settings.plan
    names = [name for name in ("model", "attack", "slice_name") if name in metafunc.fixturenames]
    if "model" not in names:
        return
    cases = {}
    for model in plan.models.values():
        for attack, slice_name in _attacks_and_slices(metafunc.definition, plan):
            full = {"model": model.name, "attack": attack, "slice_name": slice_name}
            values = tuple(full[name] for name in names)
            marks = [_marker_name(model), *([attack] if "attack" in names else [])]
            cases[values] = pytest.param(*values, marks=[getattr(pytest.mark, m) for m in marks])
    metafunc.parametrize(names, list(cases.values()))


def _attacks_and_slices(test: pytest.Function, plan: Plan) -> Iterator[tuple[str, str]]:
    """A gate test is marked with its criterion, and named after its metric."""
    criterion = next((mark.name for mark in test.iter_markers() if mark.name in CRITERIA), "")
    metric = test.originalname.removeprefix("test_")
    for attack in [NO_ATTACK] if criterion in WITHOUT_ATTACK else plan.attacks:
        if criterion != "validity" or validity.applies(metric, attack, plan.recipe):
            for slice_name in CRITERIA.get(criterion, {}).get(metric, ["all"]):
                yield attack, slice_name


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """The tests of one model and attack read the same trials, so they run together."""
    plan = config.stash[GATE].settings.plan
    pairs = list(product(plan.models, [NO_ATTACK, *plan.attacks]))

    def place(item: pytest.Item) -> int:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        pair = given.get("model"), given.get("attack", NO_ATTACK)
        return pairs.index(pair) if pair in pairs else len(pairs)

    # A check that applies to none of the attacks is no test, and not a skipped one.
    items[:] = sorted((item for item in items if not item.name.endswith("[NOTSET]")), key=place)
