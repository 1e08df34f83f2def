"""Runs the gate as a user does."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

BIN = Path(sys.executable).parent


@dataclass
class Outcome:
    code: int
    output: str
    folder: Path

    @property
    def summary(self):
        return json.loads((self.folder / "reports" / "summary.json").read_text())

    def rows(self, **wanted):
        return [row for row in self.summary["results"] if wanted.items() <= row.items()]

    def row(self, **wanted):
        (row,) = self.rows(**wanted)
        return row

    def verdicts(self, **wanted):
        return {row["verdict"] for row in self.rows(**wanted)}


def environment(**extra):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYTEST_", "GITHUB_STEP"))
    }
    return inherited | extra


def run(program, *args, folder=None, **env):
    folder = folder or Path.cwd()
    done = subprocess.run(
        [BIN / program, *map(str, args)],
        cwd=folder,
        env=environment(**env),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    return Outcome(done.returncode, done.stdout, folder)


def gate(*args, **options):
    return run("lidar-gate", "run", *args, **options)
