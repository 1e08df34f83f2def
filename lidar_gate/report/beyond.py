"""The tables of what the study does not have: overall figures, corruptions, curves and transfer."""

from collections.abc import Callable, Iterator
from typing import Any

from lidar_gate.attacks.catalog import SEVERITIES, groups_of
from lidar_gate.report.findings import interval, metric_words
from lidar_gate.report.study_tables import Table
from lidar_gate.report.summary import Summary, Values

Cell = Callable[[Any], str]


def _overall(summary: Summary, values: Values, cell: Cell) -> Table:
    rows = [
        [
            row["model"],
            metric_words(row["metric"]),
            cell(values.of(row["model"], row["attack"], row["metric"], "all")),
            f"{row['limit_kind']} {row['limit']:g}",
            row["verdict"],
        ]
        for row in summary["results"]
        if row["criterion"] == "overall"
    ]
    caption = "Over all of the run's attacks, or all of its corruptions."
    return Table("Overall", caption, ["model", "figure", "value", "limit", "verdict"], rows)


def _resilience(summary: Summary, values: Values, cell: Cell) -> Table:
    def kept(model: str, attack: str) -> str:
        drop, low, high = values.of(model, attack, "ap_drop", "all")
        return cell([None if each is None else 1 - each for each in (drop, high, low)])

    run = summary["run"]
    rows = [
        [name, model, *(kept(model, f"{name}_{severity}") for severity in SEVERITIES)]
        for name in dict.fromkeys(groups_of(each)[0] for each in filter(groups_of, run["budgets"]))
        for model in run["models"]
    ]
    caption = "Corrupted AP over clean AP. Higher is better."
    return Table("Resilience rates", caption, ["corruption", "model", *SEVERITIES], rows)


def _curves(summary: Summary) -> Table:
    def median(curve: dict[str, Any]) -> str:
        value, low, high, _ = curve["median"]
        if value is None or curve["asr"][-1][0] < 0.5:
            return "-" if value is None else f"over {curve['budgets'][-1]:g}"
        return f"{value:.3g}" + ("" if low is None else f" ({low:.3g} to {high:.3g})")

    rows = [
        [
            *(attack, model, curve["key"], median(curve)),
            *(
                f"{b:g}: {interval(x[0], None, None)}"
                for b, x in zip(curve["budgets"], curve["asr"], strict=True)
            ),
        ]
        for model, own in summary["curves"].items()
        for attack, curve in own.items()
    ]
    caption = "The median is the budget at which half of the objects are lost."
    headings = ["attack", "model", "budget", "median", "ASR by budget", "", "", "", ""]
    return Table("Robustness curves", caption, headings, rows)


def _transfer(summary: Summary, cell: Cell) -> Table:
    models = list(summary["run"]["models"])
    rows = [
        [attack, source, *(cell(judged.get(name, [None] * 3)) for name in models)]
        for attack, by_source in summary["transfer"].items()
        for source, judged in by_source.items()
    ]
    caption = "The ASR of the clouds that were made on one model, judged on each."
    return Table("Transfer", caption, ["attack", "made on", *models], rows)


def tables(summary: Summary, brief: bool = False) -> Iterator[Table]:
    """`brief` is for the terminal: no intervals, and nothing that a model's own lines say."""

    def cell(figure: Any) -> str:
        return interval(figure[0], None, None) if brief else interval(*figure[:3])

    values = Values(summary)
    every = [_resilience(summary, values, cell), _curves(summary), _transfer(summary, cell)]
    every = every if brief else [_overall(summary, values, cell), *every]
    return (table for table in every if table.rows)
