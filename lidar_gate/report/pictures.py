"""Every picture of a run, drawn once and only when a report asks for it."""

import shlex
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from lidar_gate.report.birds_eye import exhibit_picture
from lidar_gate.report.exhibits import Exhibit
from lidar_gate.report.figures import Figure, curve_figures, figures
from lidar_gate.report.summary import Row, Summary

# Each takes a fifth of a second, and a run can fail in hundreds of tests.
_MOST_DRAWN = 24


class Pictures:
    def __init__(self, summary: Summary, exhibits: Sequence[Exhibit], example: Any) -> None:
        self._summary, self.exhibits, self._example = summary, exhibits, example
        self._drawn: dict[int, bytes] = {}

    @cached_property
    def figures(self) -> list[Figure]:
        return list(figures(self._summary, self._example))

    @cached_property
    def curves(self) -> list[Figure]:
        return list(curve_figures(self._summary))

    def exhibits_for(self, row: Row) -> list[Exhibit]:
        """For a test that failed on its value."""
        own = [
            e for e in self.exhibits if (e["model"], e["attack"]) == (row["model"], row["attack"])
        ]
        is_measured = row["cause"] in ("limit", "regression")
        return [each for each in own if row["slice"] in each["slices"] and is_measured]

    def birds_eye(self, exhibit: Exhibit) -> bytes | None:
        if id(exhibit) not in self._drawn and len(self._drawn) < _MOST_DRAWN:
            self._drawn[id(exhibit)] = exhibit_picture(exhibit)
        return self._drawn.get(id(exhibit))

    def replay_command(self, exhibit: Exhibit) -> str:
        options = self._summary["run"]["models"][exhibit["model"]]["options"]
        chosen = f"--attack={exhibit['attack']}", f"--frame={exhibit['frame']}"
        return shlex.join(["lidar-gate", "replay", *options, *chosen])
