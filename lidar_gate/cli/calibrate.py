"""`lidar-gate calibrate`: writes limits from runs into robustness.toml, and keeps all the rest."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import AoT

from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.cli.extensions import load_plugins
from lidar_gate.cli.rules import usual_spelling
from lidar_gate.cli.sources import Sources, report_dir
from lidar_gate.criteria.calibration import can_be_calibrated, suggest
from lidar_gate.criteria.catalog import Case
from lidar_gate.criteria.limits import Rule, deciding
from lidar_gate.errors import GateError
from lidar_gate.files import read_text, write_atomically
from lidar_gate.report.summary import Row, case_of, read_summary, refuse_unlike


def calibrate(given: dict[str, Any], runs: Sequence[Path], margin: float, loosen: bool) -> None:
    if not 0 <= margin < 1:
        raise GateError("--margin must be from 0 to 1")
    sources = Sources(given)
    load_plugins(sources.plugins)
    summaries = {path: read_summary(path) for path in runs or [report_dir(sources)]}
    tests = _tests(summaries)
    settings = next(iter(summaries.values()))["run"]
    limits = _LimitsFile(sources, by_model=len({case.model for case in tests}) > 1)

    tally, saturated = Counter[str](), defaultdict[str, list[str]](list)
    for case, rows in tests.items():
        if any(row["verdict"] == "inconclusive" for row in rows):
            tally["inconclusive, and left alone"] += 1
        elif rows := [row for row in rows if row["verdict"] != "skipped"]:
            asr = tests.get(Case(**{**vars(case), "metric": "asr"}))
            most_misses = asr[0]["count"] / settings["frames"] if asr else math.inf
            if (bound := suggest(rows, margin, most_misses)) is None:
                saturated[case.attack].append(f"{case.metric} ({case.slice})")
            else:
                tally[limits.put(case, rows[0]["limit_kind"], bound, loosen)] += 1
    if not tally.keys() - {"inconclusive, and left alone"} and not saturated:
        raise GateError("no test of these runs reached a verdict that a limit could rest on")
    limits.save()
    print(f"{sources.path}: {', '.join(f'{n} {what}' for what, n in tally.items())}")
    for attack, names in saturated.items():
        listed = ", ".join(dict.fromkeys(names))
        print(f"no limit could fail for {listed}: {_advice(attack, settings)}")


def _tests(summaries: dict[Path, dict[str, Any]]) -> dict[Case, list[Row]]:
    refuse_unlike(summaries)
    tests = defaultdict(list)
    for summary in summaries.values():
        for row in summary["results"]:
            if can_be_calibrated(row):
                tests[case_of(row)].append(row)
    return dict(tests)


def _advice(attack: str, settings: dict[str, Any]) -> str:
    if attack not in ATTACKS:
        return "the detector finds next to nothing there"
    budget = settings["budgets"][attack]
    keys = [key for key in ATTACKS[attack].keys - {"steps", "queries"} if key in budget]
    lower = " or ".join(f"{key} (now {budget[key]:g})" for key in sorted(keys)) or "max_shift_m"
    verb = "Choose a milder" if ATTACKS[attack].corruption else "Lower"
    return f"{attack} is saturated. {verb} {lower} in [attack.{attack}], and run again"


class _LimitsFile:
    def __init__(self, sources: Sources, by_model: bool) -> None:
        self._path, self._by_model = sources.path, by_model
        self._document = tomlkit.parse(read_text(self._path) if self._path.exists() else "")
        self._key = next((key for key in self._document if key.lower() == "limit"), "limit")
        self._rules = [usual_spelling(rule) for rule in sources.file.limit]
        self._new: list[dict[str, Any]] = []

    def put(self, case: Case, kind: str, bound: float, loosen: bool) -> str:
        """Gives what was done, in words."""
        # With one model the rule names none, so that it holds for the next version too.
        names = {"dataset", "attack", "slice", *["model"] * self._by_model}
        if (number := deciding(self._rules, case)) is not None:
            old: Rule = self._rules[number]
            if old.xfail or getattr(old, kind) is None:
                return "of your own kept"
            if bound == old.bound:
                return "unchanged"
            if old.is_broken_by(bound) and not loosen:
                return "kept, which only --loosen would loosen"
            if names <= set(old.selectors):
                table = self._document[self._key][number]
                table[next(key for key in table if key.lower() == kind)] = bound
                return "loosened" if old.is_broken_by(bound) else "tightened"
            names |= set(old.selectors)
        selectors = {name: value for name, value in vars(case).items() if name in names}
        self._new.append({**selectors, "metric": case.metric, kind: bound})
        return "written"

    def save(self) -> None:
        listed = self._document.get(self._key)
        if listed is None or isinstance(listed, AoT):
            # At the very end, so that no comment is parted from what it is about.
            tables = "".join(f"\n{tomlkit.dumps({self._key: [rule]})}" for rule in self._new)
            text = tomlkit.dumps(self._document)
            text += tables.replace("\n", "\r\n") if "\r\n" in text else tables
        else:
            listed.extend(self._new)
            text = tomlkit.dumps(self._document)
        write_atomically(self._path.resolve(), text.encode())
