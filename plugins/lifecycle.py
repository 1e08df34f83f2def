"""Reads the options, checks all that can be checked, and takes over the report folder."""

import pickle
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from lidar_gate.cli.extensions import load_plugins
from lidar_gate.cli.options import add_options, given_options
from lidar_gate.cli.session import GATE, Gate
from lidar_gate.cli.settings import resolve_settings
from lidar_gate.cli.sources import likely_report_dir
from lidar_gate.errors import GateError
from lidar_gate.report import folder
from lidar_gate.runner.store import exclusive

_LISTING_OPTIONS = ("collectonly", "markers", "showfixtures", "show_fixtures_per_test", "setuponly")


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


# First, because the JUnit and Allure plugins read their paths in the same hook.
@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if config.option.help:
        return
    try:
        gate = _join(config) if hasattr(config, "workerinput") else _start(config)
    except GateError as error:
        raise pytest.UsageError(str(error)) from None
    config.stash[GATE] = gate
    if gate.run is not None and not gate.run.plan.shard:
        report_dir = gate.settings.plan.report_dir
        for option, name in (("xmlpath", folder.JUNIT), ("allure_report_dir", folder.ALLURE)):
            setattr(config.option, option, config.getoption(option, None) or str(report_dir / name))


def _start(config: pytest.Config) -> Gate:
    given = given_options(config)
    if any(config.getoption(name, None) for name in _LISTING_OPTIONS):
        return Gate(resolve_settings(given), run=None, number=0, workers=1)
    report_dir, held = likely_report_dir(given), ExitStack()
    config.add_cleanup(held.close)

    def take_over() -> None:
        held.enter_context(exclusive(report_dir))
        folder.retire_verdicts(report_dir)

    # Before anything that could fail. A folder that is new waits until there is a run to put in it.
    if existed := report_dir.exists():
        take_over()
    # Under wrong settings this is no shard's folder, and what lies beside it is the user's.
    if "shard" in given and report_dir.match("shard-*-of-*"):
        folder.retire_shard(report_dir)
    gate = Gate(resolve_settings(given), run=None, number=0, workers=1)
    held.callback(gate.close)
    gate.prepare()
    if gate.settings.scheduler:
        # The cluster's workers take the place of xdist's.
        config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []
    if config.getoption("numprocesses", None):
        gate.release_worker()
    if not existed:
        take_over()
    if gate.run and gate.settings.shards:
        gate.settings.shards.unpack(gate.run)
    return gate


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    gate = node.config.stash[GATE]
    node.workerinput["lidar_gate"] = pickle.dumps((gate.settings, gate.run))
    node.workerinput["lidar_gate_plugins"] = list(map(str, gate.settings.plan.plugins))


def _join(config: Any) -> Gate:
    given = config.workerinput
    number = int(given["workerid"].removeprefix("gw"))
    load_plugins(list(map(Path, given["lidar_gate_plugins"])))
    settings, run = pickle.loads(given["lidar_gate"])
    return Gate(settings, run, number, given["workercount"])
