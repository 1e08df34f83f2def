"""A run's verdict and its worst findings, in plain words. Every report starts from these."""

from collections import Counter
from collections.abc import Sequence

from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.report.summary import Row, Summary, is_red
from lidar_gate.runner.plan import NO_ATTACK

# By `cause`, the gravest first.
CAUSES = {
    "broken": "Broken run",
    "invalid": "Invalid attack",
    "regression": "Regression",
    "limit": "Broken limit",
    "evidence": "Too little evidence",
}
_METRICS = {
    "asr": "share of objects lost (ASR)",
    "ap": "AP",
    "ap_drop": "drop in AP",
    "fp_per_frame": "false detections per frame",
    "delta_fp": "extra false detections per frame",
    "delta_fn": "extra misses per frame",
    "translation_increase_m": "rise in position error (m)",
    "scale_increase": "rise in size error",
    "yaw_increase_rad": "rise in heading error (rad)",
    "transfer_asr": "share lost to other models' clouds",
    "survival": "share that survives every attack",
    "resilience": "mean resilience rate",
    "corruption_error": "mean corruption error",
}


def is_critical(row: Row) -> bool:
    return row["slice"] in ("safety_critical", "near")


def metric_words(metric: str) -> str:
    return _METRICS.get(metric, metric.replace("_", " "))


def title(row: Row) -> str:
    metric = metric_words(row["metric"])
    where = "" if row["slice"] == "all" else f", {row['slice'].replace('_', '-')}"
    attack = "Without an attack" if row["attack"] == NO_ATTACK else row["attack"]
    return f"{attack}: {metric}{' check' * (row['criterion'] == 'validity')}{where}"


def headline(summary: Summary) -> str:
    rows = summary["results"]
    borrowers = [name for name, facts in summary["run"]["models"].items() if facts.get("borrowed")]
    if summary["passed"]:
        passed = sum(row["verdict"] == "passed" for row in rows)
        others = {"known to fail": sum(bool(r["xfail"]) for r in rows)}
        others["skipped for too few objects"] = sum(row["verdict"] == "skipped" for row in rows)
        return (
            ", ".join(
                [f"{passed} tests passed", *(f"{n} {what}" for what, n in others.items() if n)]
            )
            + "."
            + f" Weaker evidence: {', '.join(borrowers)} was attacked through a surrogate."
            * bool(borrowers)
        )
    causes = Counter(row["cause"] for row in rows if is_red(row))
    parts = [
        f"{words.lower()}: {causes[cause]}" for cause, words in CAUSES.items() if causes[cause]
    ]
    red = (
        f"{causes.total()} of {len(rows)} tests did not pass ({'; '.join(parts)})." if parts else ""
    )
    fault = summary["fault"] and f"{summary['fault'][0].upper()}{summary['fault'][1:]}."
    return " ".join(filter(None, [fault, red]))


def worst_first(rows: Sequence[Row]) -> list[Row]:
    """The red tests, less those that only repeat another's fault."""

    def rank(row: Row) -> tuple[object, ...]:
        beyond = abs((row["value"] or 0) - (row["limit"] or 0)) / max(0.1, row["limit"] or 1)
        grave = list(CAUSES).index(row["cause"]), row["criterion"] != "validity"
        return *grave, not is_critical(row), row["metric"] != "asr", -beyond

    distinct: dict[object, Row] = {}
    for row in sorted(filter(is_red, rows), key=rank):
        is_shared = row["cause"] in ("broken", "invalid")
        distinct.setdefault((row["model"], row["attack"]) if is_shared else id(row), row)
    return list(distinct.values())


def budget_in_words(summary: Summary, attack: str) -> str:
    budget = summary["run"]["budgets"].get(attack, {})
    return ", ".join(f"{key} = {value:g}" for key, value in budget.items()) or "none"


def short_name(attack: str) -> str:
    return ATTACKS[attack].short_name if attack in ATTACKS else attack


def interval(value: float | None, low: float | None, high: float | None, scale: float = 1) -> str:
    if value is None:
        return "-"
    digits = 2 if scale == 1 else 1
    shown = [
        f"{round(x * scale, digits) + 0:.{digits}f}" for x in (value, low, high) if x is not None
    ]
    return shown[0] + (f" ({shown[1]} to {shown[2]})" if shown[2:] else "")
