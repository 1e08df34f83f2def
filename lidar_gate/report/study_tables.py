"""The study's Tables 1 to 3, from this run."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lidar_gate.attacks.catalog import groups_of
from lidar_gate.criteria.catalog import GROUPS
from lidar_gate.criteria.study import THRESHOLDS
from lidar_gate.report import published
from lidar_gate.report.findings import interval
from lidar_gate.report.summary import Summary, Values


class Table(NamedTuple):
    title: str
    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


def _theirs(values: Sequence[float], attack: str = "", digits: int = 1) -> str:
    shown = " / ".join(f"{value:.{digits}f}" for value in values)
    return f" [{shown}]{'†' * (attack in published.NOT_COMPARABLE)}" if values else ""


def _attacks(summary: Summary) -> list[str]:
    """The study has no corruptions."""
    return [name for name in summary["run"]["budgets"] if not groups_of(name)]


def _clean(summary: Summary, values: Values) -> Table:
    rows, dataset = [], summary["run"]["dataset"]
    for model, facts in summary["run"]["models"].items():
        overall = facts["clean"]["overall"] if facts["clean"] else {}
        shown = ", ".join(f"{name} {value:.3f}" for name, value in overall.items()) or "-"
        if name := published.architecture(summary, model):
            shown += _theirs([published.MAP_PERCENT[dataset][name] / 100], digits=3)
        aps = (interval(*values.of(model, "none", "ap", group)) for group in GROUPS)
        rows.append([model, shown, *aps])
    notes = {
        n: 0 for m in summary["run"]["models"].values() if m["clean"] for n in m["clean"]["notes"]
    }
    caption = " ".join(["The dataset's own scores, on this run's frames.", *notes])
    return Table(
        "Table 1. Without an attack",
        caption,
        ["model", "scores", "AP, cars", "AP, safety-critical"],
        rows,
    )


def _drops(summary: Summary, values: Values) -> Table:
    rows, run = [], summary["run"]
    attacks = _attacks(summary)
    for group in GROUPS:
        for model in run["models"]:
            name, cells = published.architecture(summary, model), []
            for attack in attacks:
                ours = (
                    interval(*values.of(model, attack, m, group), 100)
                    for m in ("ap_drop", "confidence_drop")
                )
                theirs = published.drops(run["dataset"], group, name, attack) if name else ()
                cells.append("\n".join(ours) + _theirs(theirs, attack))
            rows.append([group.replace("_", "-"), model, *cells])
    caption = "The relative drop in AP, and below it that in the survivors' confidence, in percent."
    return Table("Table 2. What each attack costs", caption, ["group", "model", *attacks], rows)


def _thresholds(summary: Summary) -> Table:
    rows, run = [], summary["run"]
    names = {published.architecture(summary, model) for model in run["models"]}
    comparable = run["dataset"] == "nuscenes" and names == set(published.MAP_PERCENT["nuscenes"])
    for attack in run["budgets"]:
        own = {m: s[attack]["asr_by_threshold"] for m, s in summary["study"].items() if attack in s}
        rows += [[attack, model, *(interval(*x[:3]) for x in each)] for model, each in own.items()]
        if len(own) > 1:
            means = np.array(list(own.values()), dtype=float)[:, :, 0].mean(axis=0)
            theirs = published.ASR_BY_THRESHOLD.get(attack, ()) if comparable else ()
            cells = (f"{x:.2f}{_theirs(theirs[n : n + 1], attack, 3)}" for n, x in enumerate(means))
            rows.append([attack, "mean", *cells])
    caption = "ASR, if an object counts as found only above this score."
    headings = ["attack", "model", *(f"{each:.2f}" for each in THRESHOLDS)]
    return Table("Table 3a. Sensitivity to the score threshold", caption, headings, rows)


def _gaps(summary: Summary) -> Table:
    rows, attacks = [], _attacks(summary)
    for model, study in summary["study"].items():
        name, cells = published.architecture(summary, model), []
        for attack in attacks:
            if attack not in study or (usual := study[attack]["usual_asr"][0]) is None:
                cells.append("-")
                continue
            ours = (study[attack]["asr_by_threshold"][THRESHOLDS.index(x)][0] for x in (0.15, 0.2))
            theirs = (
                published.gaps(name, attack)
                if name and summary["run"]["dataset"] == "waymo"
                else ()
            )
            gaps = " / ".join("-" if x is None else f"{abs(x - usual):.2f}" for x in ours)
            cells.append(gaps + _theirs(theirs, attack, 2))
        rows.append([model, *cells])
    caption = (
        "The gap, at a threshold of 0.15 / 0.20, to the ASR as others define it: the share of all "
        "objects with no detection of any score."
    )
    return Table("Table 3b. Against the usual ASR", caption, ["model", *attacks], rows)


def tables(summary: Summary) -> Iterator[Table]:
    values = Values(summary)
    yield _clean(summary, values)
    if summary["study"]:
        yield from (_drops(summary, values), _thresholds(summary), _gaps(summary))
