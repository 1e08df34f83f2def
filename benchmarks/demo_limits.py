"""Measures a demo on the simulated dataset, and writes its limits beside its weights.

    python benchmarks/demo_limits.py pointpillars

A limit is the worst end of the 95% intervals of a `standard` and a `smoke` run, plus a margin.
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.criteria.calibration import suggest
from lidar_gate.detectors.models import demo_file
from lidar_gate.report.summary import Row


def measure(demo: str, preset: str) -> list[Row]:
    attacks = [f"--attack={name}" for name in ATTACKS]
    command = [str(Path(sys.executable).with_name("lidar-gate")), "run", "-n", "auto", "--tb=no"]
    with TemporaryDirectory() as folder:
        subprocess.run([*command, "--model", demo, "--preset", preset, *attacks], cwd=folder)
        return json.loads(Path(folder, "reports", "summary.json").read_text())["results"]


def bound(rows: list[Row]) -> str:
    limit = suggest(rows)
    # A saturated slice can still fail, by losing every last object.
    return f"{rows[0]['limit_kind']} = {0.99 if limit is None else limit}"


def main(demo: str) -> None:
    tests: dict[tuple[str, str, str], list[Row]] = {}
    for row in measure(demo, "standard") + measure(demo, "smoke"):
        if (
            row["limit"] is not None
            and row["verdict"] != "skipped"
            and row["criterion"] != "invariants"
        ):
            tests.setdefault((row["attack"], row["metric"], row["slice"]), []).append(row)
    lines = [
        f'    {{ attack = "{attack}", metric = "{metric}", slice = "{name}", {bound(rows)} }},\n'
        for (attack, metric, name), rows in tests.items()
    ]
    heading = f"# Written by `python benchmarks/demo_limits.py {demo}`.\n"
    demo_file(demo, "toml").write_text(f"{heading}limit = [\n{''.join(lines)}]\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
