"""The header, and a line of trials done and time left, read from the workers' board."""

import threading
import time
from collections.abc import Generator
from typing import Any

import pytest
from tqdm import tqdm

from lidar_gate.cli.session import GATE
from lidar_gate.runner.board import Board

_POLL_S = 0.5
_LOG_EVERY_S = 10


def pytest_report_header(config: pytest.Config) -> list[str]:
    gate = config.stash[GATE]
    plan, run = gate.settings.plan, gate.run
    device = run.device_type if run else plan.device
    lines = [
        f"lidar-gate: {', '.join(plan.models)} on {len(plan.frames)} {plan.dataset} frames, "
        f"preset {gate.settings.preset}, seed {plan.seed}, device {device}"
    ]
    if run and run.dropped_points:
        lines.append(f"lidar-gate: dropped {run.dropped_points} points that are not finite")
    for name, facts in run.models.items() if run else ():
        lines += [f"lidar-gate: {name}: {note}" for note in facts.notes]
    return lines


@pytest.hookimpl(trylast=True)
def pytest_configure(config: Any) -> None:
    # Show test ids as they are, not as paths into site-packages.
    config.cwd_relative_nodeid = lambda nodeid: nodeid
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        terminal.startpath = config.rootpath


class _Progress(threading.Thread):
    def __init__(self, board: Board, terminal: Any) -> None:
        super().__init__(daemon=True)
        self._board, self._terminal = board, terminal
        self._stopped = threading.Event()
        self._started_s, self._shown_s = time.monotonic(), 0.0

    def run(self) -> None:
        total = 0
        # A large board takes longer to read, so it is read less often.
        while not self._stopped.wait(_POLL_S * (1 + total / 1000)):
            done, total = self._board.progress()
            elapsed_s = time.monotonic() - self._started_s
            if not total:
                self._started_s = time.monotonic()
            elif self._terminal.isatty() or (done and elapsed_s >= self._shown_s):
                self._show(done, total, elapsed_s)
                self._shown_s = elapsed_s + _LOG_EVERY_S

    def _show(self, done: int, total: int, elapsed_s: float) -> None:
        layout = "trials {n}/{total} |{bar:24}| {elapsed} so far, {remaining} left"
        line = tqdm.format_meter(done, total, elapsed_s, bar_format=layout, ascii=True)
        if self._terminal.isatty():
            self._terminal.rewrite(line, erase=True, flush=True)
        else:
            self._terminal.write_line(line)
            self._terminal.flush()

    def stop(self) -> None:
        if self.is_alive():
            self._stopped.set()
            self.join()
            if self._shown_s:
                self._show(*self._board.progress(), time.monotonic() - self._started_s)
                self._terminal.write("\n" * self._terminal.isatty())

    # pytest captures output while a test runs, so the line ends before the first one does.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        self.stop()

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        self.stop()


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    config = session.config
    run, terminal = config.stash[GATE].run, config.pluginmanager.get_plugin("terminalreporter")
    if run is None or terminal is None or hasattr(config, "workerinput"):
        return (yield)
    progress = _Progress(run.board, terminal)
    config.pluginmanager.register(progress)
    progress.start()
    try:
        return (yield)
    finally:
        progress.stop()
