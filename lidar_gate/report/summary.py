"""summary.json: the run, and a row for each test."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from lidar_gate.criteria.catalog import CRITERIA, CriteriaSettings
from lidar_gate.criteria.scoring.scorer import Figures
from lidar_gate.criteria.verdicts import Result
from lidar_gate.files import write_atomically
from lidar_gate.runner.plan import NO_ATTACK
from lidar_gate.runner.run import Run
from lidar_gate.version import VERSION

FORMAT = 1
FILE_NAME = "summary.json"
DEMO_NOTE = "is a demo: a compact network trained on simulated scenes, not the published detector"

Row = dict[str, Any]


def row_of(result: Result) -> Row:
    measured, limit = result.measurement, result.limit
    numbers = {"value": measured.value, "low": measured.low, "high": measured.high}
    return {
        **asdict(result.case),
        **{name: value if math.isfinite(value) else None for name, value in numbers.items()},
        "count": measured.count,
        "limit": limit and limit.rule.bound,
        "limit_kind": limit and ("min" if limit.rule.max is None else "max"),
        "verdict": result.verdict,
        "close": result.close,
        "xfail": result.xfail,
        "message": result.message,
    }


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


def write_summary(
    run: Run,
    preset: str,
    criteria: CriteriaSettings,
    rows: Sequence[Row],
    clean_figures: Mapping[str, Figures],
    exit_code: int,
) -> None:
    plan = run.plan
    summary = {
        "format": FORMAT,
        "passed": exit_code == 0,
        "exit_code": exit_code,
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
                name: {"demo": each.has_demo_weights, "clean": clean_figures.get(name)}
                for name, each in plan.models.items()
            },
            "budgets": {name: b.model_dump(exclude_none=True) for name, b in plan.attacks.items()},
            "criteria": criteria.model_dump(),
        },
        "results": rows,
    }
    text = json.dumps(summary, indent=1, allow_nan=False)
    write_atomically(plan.report_dir / FILE_NAME, f"{text}\n".encode())
