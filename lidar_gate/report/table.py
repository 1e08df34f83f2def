"""The terminal's table of attacks by criteria."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tabulate import tabulate

from lidar_gate.criteria.catalog import CRITERIA, GROUPS
from lidar_gate.criteria.regression import is_main
from lidar_gate.criteria.scoring.scorer import Figures
from lidar_gate.report import beyond
from lidar_gate.report.findings import metric_words
from lidar_gate.report.summary import DEMO_NOTE, Row, Summary, is_red
from lidar_gate.runner.plan import NO_ATTACK

# Per criterion: the heading, the metric that is shown, and its slices.
_COLUMNS = {
    "classification": ("ASR/AP drop", [("asr", "all"), ("ap_drop", "all")]),
    "localization": ("shift (m)", [("translation_increase_m", "all")]),
    "distance": ("near/mid/far", [("asr", "near"), ("asr", "mid"), ("asr", "far")]),
    "density": ("sparse/medium/dense", [("asr", "sparse"), ("asr", "medium"), ("asr", "dense")]),
    "region": ("inner/outer", [("asr", "inner"), ("asr", "outer")]),
    "validity": ("random ASR", [("control", "all")]),
}
_RARER_COLUMNS = {
    "curve": ("median budget", [("median_budget", "all")]),
    "transfer": ("worst ASR", [("transfer_asr", "all")]),
}
_LEADING_ZERO = re.compile(r"\b0(?=\.)")
_WORST_FIRST = {"inconclusive": "????", "failed": "FAIL", "xfail": "xfail", "passed": "pass"}


def _status(row: Row) -> str:
    return "xfail" if row["xfail"] else row["verdict"]


def _attacks_in(rows: Sequence[Row]) -> list[str]:
    own = (row["attack"] for row in rows if row["criterion"] != "overall")
    return [attack for attack in dict.fromkeys(own) if attack != NO_ATTACK]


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
    if clean := [row for row in rows if row["criterion"] == "clean"]:
        cells = (
            f"{metric} " + _cell(of_metric, [(metric, each) for each in slices if each in GROUPS])
            for metric, slices in CRITERIA["clean"].items()
            if (of_metric := [row for row in clean if row["metric"] == metric])
        )
        lines.append(f"clean (car/safety-critical): {', '.join(cells)}")
    if invariants := [row for row in rows if row["criterion"] == "invariants"]:
        broken = ", ".join(row["metric"] for row in invariants if is_red(row))
        lines.append(f"invariants: {_cell(invariants, [])}{broken}".rstrip())
    body, tested = [], {row["criterion"] for row in rows}
    columns = _COLUMNS | {name: each for name, each in _RARER_COLUMNS.items() if name in tested}
    for attack in _attacks_in(rows):
        own = [row for row in rows if row["attack"] == attack]
        body.append([attack] + [
            _cell([row for row in own if row["criterion"] == criterion], shown)
            for criterion, (_, shown) in columns.items()
        ])  # fmt: skip
    if body:
        headings = [f"{criterion}\n{heading}" for criterion, (heading, _) in columns.items()]
        lines.append(tabulate(body, ["attack", *headings], disable_numparse=True))
    for row in (row for row in rows if row["criterion"] == "overall"):
        lines.append(f"{metric_words(row['metric'])}: {_cell([row], [(row['metric'], 'all')])}")
    return "\n".join(lines)


def clean_lines(figures: Figures, run: dict[str, Any]) -> str:
    overall = ", ".join(f"{name} {value:.4f}" for name, value in figures["overall"].items())
    frames = f"on {run['frames']:,} of the split's {run['frames_in_split']:,} frames"
    by_class = ", ".join(
        f"{name} {own.get('AP', own.get('AP L2')):.3f}" for name, own in figures["classes"].items()
    )
    lines = [f"clean {overall or 'AP is undefined'} {frames}", f"AP by class: {by_class or 'none'}"]
    return "\n".join([*lines, *figures["notes"]])


def comparison_table(rows: Sequence[Row]) -> str:
    """Attacks by models: the worst verdict among each pair's tests, and its overall ASR."""
    models = list(dict.fromkeys(row["model"] for row in rows))
    body = []
    for attack in _attacks_in(rows):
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


def baseline_table(rows: Sequence[Row]) -> str:
    """The main tests, and any other that regressed."""
    body = []
    for row in rows:
        change = row["baseline"]
        if change and (change["regressed"] or is_main(row["metric"], row["slice"])):
            numbers = (change[key] for key in ("value", "difference", "low", "high", "detectable"))
            name = f"{row['attack']} {row['metric']} {row['slice']}".replace(NO_ATTACK, "clean")
            body.append([name, row["value"], *numbers, "REGRESSED" * change["regressed"]])
    headings = ["against the baseline", "now", "then", "change", "from", "to", "could show", ""]
    formats = ["", ".2f", ".2f", "+.3f", "+.3f", "+.3f", ".2f"]
    return tabulate(body, headings, floatfmt=formats, missingval="-") if body else ""


def sections(summary: Summary) -> Iterator[tuple[str, str]]:
    """Titles, each with its text."""
    for name, facts in summary["run"]["models"].items():
        if rows := [row for row in summary["results"] if row["model"] == name]:
            parts = [
                f"{name} {DEMO_NOTE}." if facts["demo"] else "",
                *(f"{name}: {note}." for note in facts["notes"] if facts.get("borrowed")),
                clean_lines(facts["clean"], summary["run"]) if facts["clean"] else "",
                *(part(rows) for part in (model_table, baseline_table, tally)),
            ]
            yield name, "\n".join(filter(None, parts))
    if comparison := comparison_table(summary["results"]):
        yield "side by side", comparison
    for each in beyond.tables(summary, brief=True):
        yield each.title, tabulate(each.rows, each.headings, disable_numparse=True)
