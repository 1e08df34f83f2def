"""Gathers every worker's results into the reports, the terminal's table and the exit code."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from lidar_gate.cli.session import GATE, RESULT, Gate
from lidar_gate.report import folder, summary, table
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
    if gate.run and not gate.run.plan.shard and not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Summary(gate, gate.run))


class _Summary:
    def __init__(self, gate: Gate, run: Run) -> None:
        self._gate, self._run = gate, run
        self._rows: list[summary.Row] = []
        self._written: summary.Summary | None = None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if row := getattr(report, "gate_row", None):
            self._rows.append(row)

    # Last, so that no verdict is written if another report cannot be.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from lidar_gate.cli.outputs import Outputs  # Slow to import.

        codes, rows = pytest.ExitCode, summary.in_order(self._rows, self._run)
        is_whole = session.exitstatus in (codes.OK, codes.TESTS_FAILED)
        fault = summary.run_fault(rows) if is_whole else "the run did not reach its end"
        if len(rows) < session.testscollected and session.testsfailed > sum(
            map(summary.is_red, rows)
        ):
            fault = fault or "a test broke down before its verdict"
        if fault and session.exitstatus == codes.OK:
            session.exitstatus = codes.TESTS_FAILED
        outputs = Outputs(self._gate, self._run, rows, int(session.exitstatus), fault)
        outputs.write(Path(session.config.option.allure_report_dir))
        self._written = outputs.summary
        self._run.close(reached_verdicts=is_whole)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        yield
        if (written := self._written) is None:
            return
        for title, text in table.sections(written):
            terminalreporter.write_sep("=", title)
            terminalreporter.write_line(text)
        terminalreporter.write_line(f"report: {self._run.plan.report_dir / folder.HTML}")
        if written["fault"]:
            terminalreporter.write_line(f"FAILED: {written['fault']}", red=True, bold=True)
