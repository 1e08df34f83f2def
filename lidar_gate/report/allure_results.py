"""Completes allure-pytest's results, once the run's figures are known."""

import hashlib
import json
from html import escape
from pathlib import Path
from typing import Any

from lidar_gate.files import write_atomically
from lidar_gate.report import findings
from lidar_gate.report.pictures import Pictures
from lidar_gate.report.summary import DEMO_NOTE, TEST_LABEL, Row, Summary, key_of

CATEGORIES = [
    {"name": name, "traceRegex": f"(?s)^cause: {cause}.*"}
    for cause, name in findings.CAUSES.items()
]
_TYPES = {"svg": "image/svg+xml", "png": "image/png", "txt": "text/plain"}


def complete(folder: Path, summary: Summary, pictures: Pictures) -> None:
    rows, run = {key_of(row): row for row in summary["results"]}, summary["run"]
    results = {path: json.loads(path.read_bytes()) for path in folder.glob("*-result.json")}
    rank = {id(row): n for n, row in enumerate(findings.worst_first(summary["results"]))}

    def row_of(path: Path) -> Row | None:
        labels = {each["name"]: each.get("value") for each in results[path].get("labels", [])}
        return rows.get(labels.get(TEST_LABEL) or "")

    # The worst come first, since only so many pictures are drawn.
    for path in sorted(results, key=lambda path: rank.get(id(row_of(path)), len(rank))):
        result = results[path]
        if row := row_of(path):
            _describe(result, row, summary)
            if row["cause"]:
                result["attachments"] = _attachments(folder, row, pictures)
        if result["status"] in ("failed", "broken"):
            details = result.setdefault("statusDetails", {})
            cause = row["cause"] if row and row["cause"] else "broken"
            details["trace"] = f"cause: {cause}\n{'' if row else details.get('trace', '')}"
        write_atomically(path, json.dumps(result).encode())
    write_atomically(folder / "categories.json", json.dumps(CATEGORIES).encode())
    facts = (
        f"{key}={json.dumps(run[key])}"
        for key in ("dataset", "frames", "preset", "seed", "started")
    )
    write_atomically(folder / "environment.properties", "\n".join(facts).replace('"', "").encode())


def _describe(result: dict[str, Any], row: Row, summary: Summary) -> None:
    groups = row["model"], row["attack"], row["criterion"]
    labels = dict(zip(("epic", "feature", "story"), groups, strict=True))
    labels |= zip(("parentSuite", "suite", "subSuite"), groups, strict=True)
    labels["severity"] = "critical" if findings.is_critical(row) else "normal"
    kept = [each for each in result["labels"] if each["name"] not in (*labels, "host", "thread")]
    result["labels"] = kept + [{"name": name, "value": value} for name, value in labels.items()]
    result["name"], result["titlePath"] = findings.title(row), list(groups)

    change = row["baseline"]
    facts = {
        "Verdict": row["verdict"] + (f", a known failure: {row['xfail']}" if row["xfail"] else ""),
        "Value (95% interval)": findings.interval(row["value"], row["low"], row["high"]),
        "Objects": row["count"],
        "Limit": f"{row['limit_kind']} {row['limit']:g}" if row["limit_kind"] else "none",
        "Baseline": findings.interval(change["value"], None, None) if change else "none",
        "Budget": findings.budget_in_words(summary, row["attack"]),
    }
    if change:
        facts["Change"] = findings.interval(change["difference"], change["low"], change["high"])
        facts["Newly lost"] = "; ".join(change["newly_lost"]) or "none"
    model = summary["run"]["models"][row["model"]]
    lines = [
        row["message"],
        result.pop("description", ""),
        f"{row['model']} {DEMO_NOTE}." * model["demo"],
        *(f"{row['model']}: {note}." for note in model["notes"]),
    ]
    paragraphs = "".join(f"<p>{escape(line)}</p>" for line in lines if line)
    listed = "".join(
        f"<li><b>{name}:</b> {escape(str(value))}</li>" for name, value in facts.items()
    )
    result["descriptionHtml"] = f"{paragraphs}<ul>{listed}</ul>"


def _attachments(folder: Path, row: Row, pictures: Pictures) -> list[dict[str, str]]:
    figures = *pictures.figures, *pictures.curves
    files = [(f.title, "svg", f.svg) for f in figures if f.criterion == row["criterion"]]
    for exhibit in pictures.exhibits_for(row):
        if picture := pictures.birds_eye(exhibit):
            files.append((exhibit["title"], "png", picture))
        command = pictures.replay_command(exhibit).encode()
        files.append((f"Replay frame {exhibit['frame']}", "txt", command))
    attachments = []
    for name, suffix, data in files:
        source = f"{hashlib.sha256(data).hexdigest()[:32]}-attachment.{suffix}"
        write_atomically(folder / source, data)
        attachments.append({"name": name, "source": source, "type": _TYPES[suffix]})
    return attachments
