"""summary.json: the run, and a row for each test."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, fields
from itertools import combinations
from pathlib import Path
from typing import Any

from lidar_gate.attacks.catalog import ATTACKS, groups_of
from lidar_gate.criteria.catalog import CRITERIA, Case, CriteriaSettings
from lidar_gate.criteria.verdicts import Result
from lidar_gate.detectors.variants import VARIANTS
from lidar_gate.errors import GateError
from lidar_gate.files import read_stored, write_atomically
from lidar_gate.report.folder import SUMMARY
from lidar_gate.runner.plan import NO_ATTACK
from lidar_gate.runner.run import Run
from lidar_gate.version import VERSION

FORMAT = 1
TEST_LABEL = "lidarGateTest"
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
        "cause": result.cause,
        "close": result.close,
        "xfail": result.xfail,
        "message": result.message,
        "baseline": result.change and {k: _finite(v) for k, v in asdict(result.change).items()},
        "leave_outs": [_finite(float(f"{value:.6g}")) for value in measured.leave_outs],
    }


def case_of(row: Row) -> Case:
    return Case(*(row[field.name] for field in fields(Case)))


def key_of(row: Row) -> str:
    return " ".join(astuple(case_of(row)))


class Values:
    """Looks up a summary's rows."""

    def __init__(self, summary: Summary) -> None:
        self._rows: dict[tuple[str, str], list[Row]] = defaultdict(list)
        for row in summary["results"]:
            self._rows[row["model"], row["attack"]].append(row)

    def rows(self, model: str, attack: str) -> list[Row]:
        return self._rows[model, attack]

    def red(self, model: str, attack: str) -> int:
        return sum(map(is_red, self.rows(model, attack)))

    def row(self, model: str, attack: str, metric: str, slice_name: str) -> Row | None:
        wanted = (
            r for r in self.rows(model, attack) if (r["metric"], r["slice"]) == (metric, slice_name)
        )
        return next(wanted, None)

    def of(self, model: str, attack: str, metric: str, slice_name: str) -> tuple[Any, Any, Any]:
        """The value and its interval, unless it is one that must not be shown as a result."""
        row = self.row(model, attack, metric, slice_name)
        if row is None or row["verdict"] == "skipped" or row["cause"] in ("broken", "invalid"):
            return None, None, None
        return row["value"], row["low"], row["high"]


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
            run.plan.headings.index(row["attack"]),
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
            "id": run.id,
            "started": run.started,
            "version": VERSION,
            "as_studied": _is_as_studied(run, criteria),
            "inner_to_outer": run.inner_to_outer,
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
                    "variant": each.source if each.source in VARIANTS else None,
                    "notes": run.models[name].notes,
                    "borrowed": run.models[name].borrowed,
                    "clean": None,
                }
                for name, each in plan.models.items()
            },
            "budgets": {
                name: budget.bounds if groups_of(name) else budget.model_dump(exclude_none=True)
                for name, budget in plan.attacks.items()
            },
            "criteria": criteria.model_dump(),
        },
        "study": {},
        "curves": {},
        "transfer": {},
        "results": [{k: v for k, v in row.items() if k != "leave_outs"} for row in rows],
    }


def _is_as_studied(run: Run, criteria: CriteriaSettings) -> bool:
    plan, matching = run.plan, (criteria.match_radius_m, criteria.score_threshold)
    budgets = all(budget == ATTACKS[name].paper for name, budget in plan.attacks.items())
    return plan.recipe == "paper" and budgets and matching == (0.2, 0.15)


def refuse_unlike(summaries: Mapping[Path, Summary], *also: str) -> None:
    """Runs can be taken together only if they measured the same thing."""
    for (path, ours), (other, theirs) in combinations(summaries.items(), 2):
        keys = "dataset", "preset", "criteria", "ignored_classes", *also
        differing = [key for key in keys if ours["run"][key] != theirs["run"][key]]
        budgets = theirs["run"]["budgets"]
        differing += [
            n for n, each in ours["run"]["budgets"].items() if budgets.get(n, each) != each
        ]
        if differing:
            raise GateError(f"{path} and {other} differ in {differing[0]}")


def write_summary(summary: Summary, folder: Path) -> None:
    text = json.dumps(summary, indent=1, allow_nan=False)
    write_atomically(folder / SUMMARY, f"{text}\n".encode())


def read_summary(path: Path) -> Summary:
    """From the file or its folder."""
    path = path / SUMMARY if path.is_dir() else path
    summary = read_stored(path, SUMMARY, FORMAT)
    if not {"fault", "results", "run", "study"} <= summary.keys():
        raise GateError(f"{path}: not a {SUMMARY}, since it has no results")
    return {"curves": {}, "transfer": {}, **summary}
