"""Measures a demo on the simulated dataset, and writes its limits beside its weights.

    python benchmarks/demo_limits.py pointpillars/demo [ATTACK ...]

A limit is the worst end of the 95% intervals of a `standard` and a `smoke` run, plus a margin.
With attacks named, the limits of the others stay.
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from lidar_gate.attacks.catalog import ATTACKS, groups_of
from lidar_gate.cli.config_file import read_config
from lidar_gate.cli.names import attacks_named
from lidar_gate.cli.settings import resolve_settings
from lidar_gate.criteria.calibration import can_be_calibrated, suggest
from lidar_gate.criteria.limits import Limits, Rule
from lidar_gate.detectors.models import demo_file
from lidar_gate.report.summary import Row, case_of


def measure(demo: str, preset: str, attacks: list[str]) -> list[Row]:
    command = [str(Path(sys.executable).with_name("lidar-gate")), "run", "-n", "auto", "--tb=no"]
    command += ["-m", "not (invariants or overall)", *(f"--attack={name}" for name in attacks)]
    with TemporaryDirectory() as folder:
        subprocess.run([*command, "--model", demo, "--preset", preset], cwd=folder)
        return json.loads(Path(folder, "reports", "summary.json").read_text())["results"]


def rule_for(rows: list[Row]) -> Rule:
    limit, names = suggest(rows), {key: rows[0][key] for key in ("attack", "metric", "slice")}
    # A saturated slice can still fail, by losing every last object.
    return Rule.model_validate(names | {rows[0]["limit_kind"]: 0.99 if limit is None else limit})


def as_line(rule: Rule) -> str:
    bound = f"{'min' if rule.max is None else 'max'} = {rule.bound}"
    names = f'attack = "{rule.attack}", metric = "{rule.metric}", slice = "{rule.slice}"'
    return f"    {{ {names}, {bound} }},\n"


def main(demo: str, *named: str) -> None:
    attacks, path = (
        [a for n in named for a in attacks_named(n)] or [*ATTACKS],
        demo_file(demo, "toml"),
    )
    tests: dict[tuple[str, str, str], list[Row]] = {}
    for row in measure(demo, "standard", attacks) + measure(demo, "smoke", attacks):
        if can_be_calibrated(row) and row["verdict"] != "skipped":
            tests.setdefault((row["attack"], row["metric"], row["slice"]), []).append(row)

    defaults = Limits(resolve_settings({"model": [demo]}).limits.tiers[-1:])
    rules = [rule for rule in read_config(path).limit if rule.attack not in ("none", *attacks)]
    for rows in tests.values():
        rule, default = rule_for(rows), defaults.of(case_of(rows[0])).rule
        # There are 24 corruptions, so they get a rule only where the default is too tight.
        if not groups_of(rows[0]["attack"]) or default.is_broken_by(rule.bound):
            rules.append(rule)
    rules.sort(key=lambda rule: ["none", *ATTACKS].index(rule.attack or "none"))
    heading = f"# Written by `python benchmarks/demo_limits.py {demo}`.\n"
    path.write_text(f"{heading}limit = [\n{''.join(map(as_line, rules))}]\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
