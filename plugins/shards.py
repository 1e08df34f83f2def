"""A run with --shard makes trials and gives no verdict. `lidar-gate merge` does the reverse."""

from typing import Any

import pytest

from lidar_gate.cli.session import GATE, Gate
from lidar_gate.errors import GateError
from lidar_gate.runner.run import Run
from lidar_gate.runner.shards import write_shard

_SELECTORS = ("keyword", "markexpr")


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    gate = config.stash[GATE]
    if shards := gate.settings.shards:
        for name in _SELECTORS:
            setattr(config.option, name, config.getoption(name) or shards.first.selection.get(name))
    if gate.run and gate.run.plan.shard and not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Writer(gate, gate.run))


class _Writer:
    def __init__(self, gate: Gate, run: Run) -> None:
        self._settings, self._run, self._words = gate.settings, run, "it did not reach its end"

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        codes, settings, path = pytest.ExitCode, self._settings, self._run.plan.shard_file
        if session.exitstatus in (codes.OK, codes.NO_TESTS_COLLECTED):
            selection = {name: session.config.getoption(name) for name in _SELECTORS}
            try:
                count = write_shard(path, self._run, settings.shared, selection, settings.options)
                self._words = (
                    f"{count} trials are in {path}. For the verdicts, run lidar-gate merge"
                )
                session.exitstatus = codes.OK
            except GateError as error:
                self._words = f"FAILED: work is missing: {error}"
                session.exitstatus = codes.TESTS_FAILED
        self._run.close(reached_verdicts=session.exitstatus == codes.OK)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line(f"shard {self._run.plan.shard}: {self._words}")
