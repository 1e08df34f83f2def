"""The terminal's table of attacks by criteria."""

import re
from collections import Counter
from collections.abc import Sequence

from tabulate import tabulate

from lidar_gate.criteria.catalog import CRITERIA, GROUPS
from lidar_gate.criteria.scoring.scorer import Figures
from lidar_gate.report.summary import Row
from lidar_gate.runner.plan import NO_ATTACK, Plan

# Per criterion: the heading, the metric that is shown, and its slices.
_COLUMNS = {
    "classification": ("ASR/AP drop", [("asr", "all"), ("ap_drop", "all")]),
    "localization": ("shift (m)", [("translation_increase_m", "all")]),
    "distance": ("near/mid/far", [("asr", "near"), ("asr", "mid"), ("asr", "far")]),
    "density": ("sparse/medium/dense", [("asr", "sparse"), ("asr", "medium"), ("asr", "dense")]),
    "region": ("inner/outer", [("asr", "inner"), ("asr", "outer")]),
    "validity": ("random ASR", [("control", "all")]),
}
_LEADING_ZERO = re.compile(r"\b0(?=\.)")
_WORST_FIRST = {"inconclusive": "????", "failed": "FAIL", "xfail": "xfail", "passed": "pass"}


def _status(row: Row) -> str:
    return "xfail" if row["xfail"] else row["verdict"]


def _cell(rows: Sequence[Row], shown: Sequence[tuple[str, str]]) -> str:
    if not rows:
        return ""
    statuses = set(map(_status, rows))
    word = next((word for status, word in _WORST_FIRST.items() if status in statuses), "skip")
    values = {(r["metric"], r["slice"]): r["value"] for r in rows if r["verdict"] != "skipped"}
    numbers = (values.get(key) for key in shown)
    text = "/".join("-" if x is None else f"{round(x, 2) + 0:.2f}" for x in numbers)
    return f"{word} {_LEADING_ZERO.sub('', text)}"


def model_table(rows: Sequence[Row]) -> str:
    """The rows of one model."""
    lines = []
    if clean := [row for row in rows if row["attack"] == NO_ATTACK]:
        cells = (
            f"{metric} " + _cell(of_metric, [(metric, each) for each in slices if each in GROUPS])
            for metric, slices in CRITERIA["clean"].items()
            if (of_metric := [row for row in clean if row["metric"] == metric])
        )
        lines.append(f"clean (car/safety-critical): {', '.join(cells)}")
    body = []
    for attack in dict.fromkeys(row["attack"] for row in rows if row["attack"] != NO_ATTACK):
        own = [row for row in rows if row["attack"] == attack]
        body.append([attack] + [
            _cell([row for row in own if row["criterion"] == criterion], shown)
            for criterion, (_, shown) in _COLUMNS.items()
        ])  # fmt: skip
    if body:
        headings = [f"{criterion}\n{heading}" for criterion, (heading, _) in _COLUMNS.items()]
        lines.append(tabulate(body, ["attack", *headings], disable_numparse=True))
    return "\n".join(lines)


def clean_lines(figures: Figures, plan: Plan) -> str:
    overall = ", ".join(f"{name} {value:.4f}" for name, value in figures["overall"].items())
    frames = f"on {len(plan.frames):,} of the split's {plan.split_frames:,} frames"
    by_class = ", ".join(
        f"{name} {own.get('AP', own.get('AP L2')):.3f}" for name, own in figures["classes"].items()
    )
    lines = [f"clean {overall or 'AP is undefined'} {frames}", f"AP by class: {by_class or 'none'}"]
    return "\n".join([*lines, *figures["notes"]])


def comparison_table(rows: Sequence[Row]) -> str:
    """Attacks by models: the worst verdict among each pair's tests, and its overall ASR."""
    models = list(dict.fromkeys(row["model"] for row in rows))
    body = []
    for attack in dict.fromkeys(row["attack"] for row in rows if row["attack"] != NO_ATTACK):
        own = ([r for r in rows if (r["model"], r["attack"]) == (name, attack)] for name in models)
        body.append([attack, *(_cell(each, [("asr", "all")]) for each in own)])
    return tabulate(body, ["ASR", *models], disable_numparse=True) if body and models[1:] else ""


def tally(rows: Sequence[Row]) -> str:
    counts = Counter(map(_status, rows))
    words = {
        "passed": f"passed ({sum(row['close'] for row in rows)} close to the limit)",
        "failed": "failed",
        "xfail": "known to fail",
        "inconclusive": "inconclusive (????)",
        "skipped": "skipped for too few objects",
    }
    return ", ".join(f"{counts[status]} {word}" for status, word in words.items() if counts[status])
