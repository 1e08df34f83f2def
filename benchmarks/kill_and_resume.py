"""Kills a run at random moments, starts it again each time, and compares it with an unbroken run.

python benchmarks/kill_and_resume.py [--kills 20] [--longest-s 8] [any of the gate's options]
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

COMMAND = [str(Path(sys.executable).with_name("lidar-gate")), "run"]


def results_after(kills: int, longest_s: float, options: Sequence[str]) -> tuple[object, list[int]]:
    """The run's results, and how many trials were stored after each kill."""
    rng, stored = random.Random(0), list[int]()
    with TemporaryDirectory() as folder:
        command, summary = (
            [*COMMAND, *options, "--report-dir", folder],
            Path(folder, "summary.json"),
        )
        for _ in range(kills):
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)
            with suppress(subprocess.TimeoutExpired):
                process.wait(rng.uniform(0, longest_s))
                break
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            stored.append(len(list(Path(folder).glob("trials/*finished/*.npz"))))
        subprocess.run(command, stdout=subprocess.DEVNULL)
        return json.loads(summary.read_text())["results"], stored


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--longest-s", type=float, default=8)
    args, options = parser.parse_known_args()
    broken, stored = results_after(args.kills, args.longest_s, options)
    print(f"trials stored after each of {len(stored)} kills: {stored}")
    is_same = broken == results_after(0, 0, options)[0]
    print("the same results as an unbroken run" if is_same else "THE RESULTS DIFFER")
    sys.exit(not is_same)
