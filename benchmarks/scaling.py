"""Two workers on two cores against one on one, and how long the commands that do no work take.

python benchmarks/scaling.py [any of the gate's options]
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from common import timed

ROOT, PYTEST = Path(__file__).parents[1], str(Path(sys.executable).with_name("pytest"))


def children_cpu_s() -> float:
    """It tells idle workers from slowed cores."""
    times = os.times()
    return times.children_user + times.children_system


def seconds(*args: str, cores: int = 1) -> float:
    pin = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores])
    env = os.environ | {"OMP_NUM_THREADS": str(cores)}
    run = partial(subprocess.run, cwd=ROOT, env=env, preexec_fn=pin, capture_output=True)
    before_s = children_cpu_s()
    with TemporaryDirectory() as folder:
        done, spent_s = timed(partial(run, [PYTEST, *args, f"--report-dir={folder}"]))
    times = f"{spent_s:.2f} s, {children_cpu_s() - before_s:.1f} s of CPU"
    print(f"pytest {' '.join(args)}: {times}, exit code {done.returncode}", flush=True)
    return spent_s


if __name__ == "__main__":
    for quick in (["--help"], ["--collect-only", "--model=all"], ["--attack=misspelt"]):
        seconds(*quick)
    options = sys.argv[1:] or ["--model=pointpillars", "--frames=200"]
    print(f"{seconds(*options) / seconds(*options, '-n2', cores=2):.2f} times as fast on two cores")
