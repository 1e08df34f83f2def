"""`lidar-gate compare`: runs that were made apart, as one report."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from lidar_gate.errors import GateError
from lidar_gate.files import read_stored, write_atomically
from lidar_gate.report import exhibits, folder, html, markdown
from lidar_gate.report.pictures import Pictures
from lidar_gate.report.summary import read_summary, refuse_unlike


def compare(runs: Sequence[Path], output: Path) -> None:
    if output.resolve() in [run.resolve() for run in runs] or (output / folder.SUMMARY).exists():
        raise GateError(f"{output} holds a run's own report; give another --output")
    summaries = {run: read_summary(run / folder.SUMMARY) for run in runs}
    refuse_unlike(summaries, "frame_ids")
    uses = Counter(name for summary in summaries.values() for name in summary["run"]["models"])
    first, shown, example = next(iter(summaries.values())), [], None
    merged = {
        **first,
        "results": [],
        "study": {},
        "curves": {},
        "transfer": {},
        "run": {**first["run"], "models": {}, "budgets": {}},
    }
    for run, summary in summaries.items():
        names = {n: f"{n} ({run})" if uses[n] > 1 else n for n in summary["run"]["models"]}
        merged["run"]["models"] |= {
            names[n]: facts for n, facts in summary["run"]["models"].items()
        }
        merged["run"]["budgets"] |= summary["run"]["budgets"]
        merged["run"]["baseline"] = merged["run"]["baseline"] or summary["run"]["baseline"]
        for key in ("study", "curves"):
            merged[key] |= {names[name]: each for name, each in summary[key].items()}
        for attack, by_source in summary["transfer"].items():
            merged["transfer"].setdefault(attack, {}).update(
                {names[s]: {names[n]: x for n, x in row.items()} for s, row in by_source.items()}
            )
        merged["results"] += [row | {"model": names[row["model"]]} for row in summary["results"]]
        merged["passed"] &= summary["passed"]
        merged["fault"] = merged["fault"] or summary["fault"]
        stored = read_stored(run / folder.EXHIBITS, folder.EXHIBITS, exhibits.FORMAT)
        shown += [each | {"model": names[each["model"]]} for each in stored["lost"]]
        example = example or stored["example"]
    for key in ("started", "seed"):
        merged["run"][key] = ", ".join(
            dict.fromkeys(str(s["run"][key]) for s in summaries.values())
        )
    write_atomically(
        output / folder.HTML, html.render(merged, Pictures(merged, shown, example)).encode()
    )
    write_atomically(output / folder.MARKDOWN, markdown.render(merged).encode())
