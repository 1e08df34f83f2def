"""What Dask adds to a trial, and whether memory stays bounded.

    python benchmarks/scheduling.py [--frames 120 1200]

Each frame makes 25 trials of a detector that costs next to nothing: the clean one, and 24
corruptions. The time runs from the first trial to the last, with client, scheduler and two workers
all on this machine.
"""

import argparse
import io
import multiprocessing
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import width
from local_cluster import LocalCluster, local_cluster

from lidar_gate.cli.launch import run_gate

TRIALS_PER_FRAME, POINTS = 25, 50


class Meter(width.Clock):
    def __init__(self, cluster: LocalCluster) -> None:
        super().__init__()
        self._pids = {"client": None, "scheduler": cluster.scheduler.pid}
        self._pids["worker"] = cluster.workers[0].pid
        self.megabytes: dict[str, int] = {}

    def pytest_runtest_logstart(self) -> None:
        super().pytest_runtest_logstart()
        sizes = {name: psutil.Process(pid).memory_info().rss for name, pid in self._pids.items()}
        self.megabytes = self.megabytes or {name: size >> 20 for name, size in sizes.items()}


def measure(frames: int) -> str:
    with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        root = Path(folder)
        width.write_frames(root, frames, POINTS)
        with local_cluster(root / "dask", workers=2) as cluster:
            options = [f"--model={width.__file__}:Trivial", "--attack=corruptions", "--frames=all"]
            options += ["--dataset=custom", f"--data-root={root}", "--split=all"]
            options += [f"--report-dir={root}/reports", f"--scheduler={cluster.address}"]
            meter = Meter(cluster)
            run_gate([*options, "-k", "test_budget"], [meter])
        trials = frames + len(list((root / "reports/trials/finished").iterdir()))
    marks = dict(meter.marks)
    each_ms = 1e3 * (marks["trials"] - marks["start-up"]) / trials
    assert trials == frames * TRIALS_PER_FRAME
    return f"{trials} trials: {each_ms:.1f} ms each; MB after the last: {meter.megabytes}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[120, 1200])
    for count in parser.parse_args().frames:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(measure, (count,)), flush=True)
