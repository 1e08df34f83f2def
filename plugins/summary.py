"""Gathers every worker's results into summary.json, the terminal's table and the exit code."""

from collections.abc import Generator
from typing import Any

import pytest

from lidar_gate.cli.session import GATE, RESULT, Gate
from lidar_gate.criteria.scoring.scorer import Figures
from lidar_gate.report import summary, table
from lidar_gate.runner.plan import NO_ATTACK
from lidar_gate.runner.run import Run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    report = yield
    if report.when == "call" and RESULT in item.stash:
        # xdist carries a report's attributes to the controller.
        report.gate_row = summary.row_of(item.stash[RESULT])
    return report


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    gate = config.stash[GATE]
    if gate.run is not None and not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Summary(gate, gate.run))


class _Summary:
    def __init__(self, gate: Gate, run: Run) -> None:
        self._gate, self._run = gate, run
        self._clean_figures: dict[str, Figures] = {}
        self._rows: list[summary.Row] = []
        self._fault: str | None = None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if row := getattr(report, "gate_row", None):
            self._rows.append(row)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        codes = pytest.ExitCode
        self._rows = summary.in_order(self._rows, self._run)
        if session.exitstatus == codes.OK and (fault := summary.run_fault(self._rows)):
            self._fault, session.exitstatus = fault, codes.TESTS_FAILED
        for model in {row["model"] for row in self._rows if row["metric"] == "ap"}:
            if not (trials := self._gate.trials(model, NO_ATTACK)).missing:
                self._clean_figures[model] = trials.clean_figures()
        self._run.close(reached_verdicts=session.exitstatus in (codes.OK, codes.TESTS_FAILED))
        settings, code = self._gate.settings, int(session.exitstatus)
        summary.write_summary(
            self._run, settings.preset, settings.criteria, self._rows, self._clean_figures, code
        )

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        yield
        for name, model in self._run.plan.models.items():
            if rows := [row for row in self._rows if row["model"] == name]:
                terminalreporter.write_sep("=", name)
                if model.has_demo_weights:
                    terminalreporter.write_line(f"{name} {summary.DEMO_NOTE}.")
                if figures := self._clean_figures.get(name):
                    terminalreporter.write_line(table.clean_lines(figures, self._run.plan))
                terminalreporter.write_line(table.model_table(rows))
                terminalreporter.write_line(table.tally(rows))
        if comparison := table.comparison_table(self._rows):
            terminalreporter.write_sep("=", "side by side")
            terminalreporter.write_line(comparison)
        terminalreporter.write_line(f"reports: {self._run.plan.report_dir}")
        if self._fault:
            terminalreporter.write_line(f"FAILED: {self._fault}", red=True, bold=True)
