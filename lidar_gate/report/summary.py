"""summary.json: the run, and a row for each test."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lidar_gate.criteria.catalog import CRITERIA, CriteriaSettings
from lidar_gate.criteria.verdicts import Result
from lidar_gate.errors import GateError, named
from lidar_gate.files import read_bytes, write_atomically
from lidar_gate.report.folder import SUMMARY
from lidar_gate.runner.plan import NO_ATTACK
from lidar_gate.runner.run import Run
from lidar_gate.version import VERSION

FORMAT = 1
_MAX_BYTES = 256 << 20
DEMO_NOTE = "is a demo: a compact network trained on simulated scenes, not the published detector"

Row = dict[str, Any]
Summary = dict[str, Any]


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def row_of(result: Result) -> Row:
    measured, limit = result.measurement, result.limit
    numbers = {"value": measured.value, "low": measured.low, "high": measured.high}
    return {
        **asdict(result.case),
        **{name: _finite(value) for name, value in numbers.items()},
        "count": measured.count,
        "limit": limit and limit.rule.bound,
        "limit_kind": limit and ("min" if limit.rule.max is None else "max"),
        "verdict": result.verdict,
        "close": result.close,
        "xfail": result.xfail,
        "message": result.message,
        "baseline": result.change and {k: _finite(v) for k, v in asdict(result.change).items()},
        "leave_outs": [_finite(float(f"{value:.6g}")) for value in measured.leave_outs],
    }


def is_red(row: Row) -> bool:
    return row["verdict"] in ("failed", "inconclusive") and not row["xfail"]


def run_fault(rows: Sequence[Row]) -> str | None:
    """Why the run must not pass, though none of its tests failed."""
    if not rows:
        return "no gate test was run"
    attacked = [row for row in rows if row["attack"] != NO_ATTACK]
    criteria = [row for row in attacked if row["criterion"] != "validity"]
    for model in dict.fromkeys(row["model"] for row in attacked):
        if all(
            row["verdict"] == "skipped" for row in criteria or attacked if row["model"] == model
        ):
            return f"no attack test on {model} had enough objects to be measured; use more --frames"
    return None


def in_order(rows: Sequence[Row], run: Run) -> list[Row]:
    """The same order, whichever worker finished first."""

    def place(row: Row) -> tuple[int, ...]:
        metrics = CRITERIA[row["criterion"]]
        return (
            list(run.models).index(row["model"]),
            [NO_ATTACK, *run.plan.attacks].index(row["attack"]),
            list(CRITERIA).index(row["criterion"]),
            list(metrics).index(row["metric"]),
            metrics[row["metric"]].index(row["slice"]),
        )

    return sorted(rows, key=place)


def summarise(
    run: Run,
    preset: str,
    criteria: CriteriaSettings,
    rows: Sequence[Row],
    exit_code: int,
    fault: str | None,
) -> Summary:
    plan = run.plan
    return {
        "format": FORMAT,
        "passed": exit_code == 0,
        "exit_code": exit_code,
        "fault": fault,
        "verdicts": Counter(row["verdict"] for row in rows),
        "run": {
            "version": VERSION,
            "dataset": plan.dataset,
            "split": plan.split,
            "frames": len(plan.frames),
            "frames_in_split": plan.split_frames,
            "frame_ids": list(plan.frames),
            "dropped_points": run.dropped_points,
            "preset": preset,
            "seed": plan.seed,
            "device": run.device_type,
            "ignored_classes": plan.ignored_classes,
            "models": {
                name: {
                    "demo": each.has_demo_weights,
                    "notes": run.models[name].notes,
                    "clean": None,
                }
                for name, each in plan.models.items()
            },
            "budgets": {name: b.model_dump(exclude_none=True) for name, b in plan.attacks.items()},
            "criteria": criteria.model_dump(),
        },
        "results": [{k: v for k, v in row.items() if k != "leave_outs"} for row in rows],
    }


def write_summary(summary: Summary, folder: Path) -> None:
    text = json.dumps(summary, indent=1, allow_nan=False)
    write_atomically(folder / SUMMARY, f"{text}\n".encode())


def read_summary(path: Path) -> Summary:
    """From the file or its folder."""
    path = path / SUMMARY if path.is_dir() else path
    data = read_bytes(path, _MAX_BYTES)
    with named(path, f"not a {SUMMARY}"):
        summary = json.loads(data)
        if summary["format"] != FORMAT:
            raise GateError(
                f"{path}: in format {summary['format']}, and this version reads {FORMAT}"
            )
        if not {"fault", "results", "run"} <= summary.keys():
            raise ValueError("it has no results")
        return summary
