"""Reads the options, checks all that can be checked, and takes over the report folder."""

import pickle
import shutil
from contextlib import ExitStack
from typing import Any

import pytest

from lidar_gate.cli.options import add_options, given_options
from lidar_gate.cli.session import GATE, Gate
from lidar_gate.cli.settings import resolve_settings
from lidar_gate.errors import GateError
from lidar_gate.report import summary
from lidar_gate.runner.store import exclusive

_JUNIT, _ALLURE = "junit.xml", "allure-results"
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
    if gate.run is not None:
        folder = gate.settings.plan.report_dir
        for option, name in (("xmlpath", _JUNIT), ("allure_report_dir", _ALLURE)):
            setattr(config.option, option, config.getoption(option, None) or str(folder / name))


def _start(config: pytest.Config) -> Gate:
    gate = Gate(resolve_settings(given_options(config)), run=None, number=0, workers=1)
    if any(config.getoption(name, None) for name in _LISTING_OPTIONS):
        return gate
    gate.prepare()
    if config.getoption("numprocesses", None):
        del gate.worker  # The workers load their own detectors, and need the memory.

    folder, held = gate.settings.plan.report_dir, ExitStack()
    held.enter_context(exclusive(folder))
    config.add_cleanup(held.close)
    # However this run ends, an earlier one's verdict must not pass for its own.
    for name in (summary.FILE_NAME, _JUNIT):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / _ALLURE, ignore_errors=True)
    return gate


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    gate = node.config.stash[GATE]
    node.workerinput["lidar_gate"] = pickle.dumps((gate.settings, gate.run))


def _join(config: Any) -> Gate:
    given = config.workerinput
    number = int(given["workerid"].removeprefix("gw"))
    settings, run = pickle.loads(given["lidar_gate"])
    return Gate(settings, run, number, given["workercount"])
