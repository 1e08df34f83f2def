"""Every other part of a run, at 10 and 1,000 frames, and at 20,000 and 300,000 points.

python benchmarks/width.py [--frames 10 1000] [MODEL [CHECKPOINT]]

The detector, by default the one below, costs next to nothing, so the time is the gate's own.
"""

import argparse
import io
import multiprocessing
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import pairwise, product
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch
from common import timed
from gradient_step import full_circle
from torch import Tensor

from lidar_gate import Detections
from lidar_gate.cli.launch import run_gate
from lidar_gate.datasets.custom import Custom, Description
from lidar_gate.datasets.survey import survey

PLACES_M = torch.tensor([[5.0 + 3 * n, 7.0 * (n % 5 - 2), 5.0] for n in range(15)])
SIZE = torch.tensor([2.0, 2.0, 2.0, 0.0])


class Trivial:
    """Each object's score is the height of its one marked point."""

    classes = ("Car", "Pedestrian", "Cyclist")

    def __init__(self, *_: object) -> None:
        self._boxes = torch.cat([PLACES_M, SIZE.expand(len(PLACES_M), 4)], dim=1)

    def candidates(self, clouds: Sequence[Tensor]) -> list[Detections]:
        count, found = len(PLACES_M), []
        for cloud in clouds:
            heights_m = torch.nn.functional.pad(
                cloud[:count, 2].cpu(), (0, max(0, count - len(cloud)))
            )
            scores = (40 * (heights_m - 5) + torch.linspace(-1.5, 3, count)).sigmoid()
            found.append(Detections(self._boxes, scores, torch.arange(count) % 3))
        return found

    predict = candidates


def write_frames(root: Path, frames: int, points: int) -> None:
    """Links to one frame, so that the disk does not fill."""
    marked = torch.nn.functional.pad(PLACES_M, (0, 1))
    torch.cat([marked, full_circle(points)[:, :4]]).numpy().tofile(root / "cloud")
    rows = (
        f"{x} {y} {z - 1} 2 2 2 0 {Trivial.classes[n % 3]}\n"
        for n, (x, y, z) in enumerate(PLACES_M.tolist())
    )
    (root / "labels.txt").write_text("".join(rows))
    for folder, source, suffix in (("points", "cloud", "bin"), ("labels", "labels.txt", "txt")):
        (root / folder).mkdir()
        for number in range(frames):
            (root / folder / f"{number}.{suffix}").symlink_to(root / source)


class Clock:
    """A pytest plugin that notes when each phase ends."""

    def __init__(self) -> None:
        self.marks = [("", time.perf_counter())]

    def mark(self, name: str) -> None:
        if name not in dict(self.marks):
            self.marks.append((name, time.perf_counter()))

    def pytest_collection_finish(self) -> None:
        self.mark("start-up")

    def pytest_runtest_logstart(self) -> None:
        self.mark("trials")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self.mark("scores and bootstrap")


def measure(frames: int, points: int, model: Sequence[str]) -> str:
    with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        root = Path(folder)
        write_frames(root, frames, points)
        dataset = Custom(Description(), root, "all")
        reading_s, clock = timed(lambda: survey(dataset, dataset.scenes()))[1], Clock()
        options = [
            f"--{name}={value}" for name, value in zip(("model", "checkpoint"), model, strict=False)
        ]
        options += [
            "--dataset=custom",
            f"--data-root={root}",
            "--split=all",
            "--frames=all",
            "--attack=fgsm",
        ]
        run_gate([*options, f"--report-dir={root}/reports", "-m", "not invariants"], [clock])
        clock.mark("reports")
        size_mb = (root / "reports/report.html").stat().st_size / 1e6
    phases = (f"{name} {end - start:.1f} s" for (_, start), (name, end) in pairwise(clock.marks))
    parts = [f"reading {reading_s:.1f} s", *phases, f"report.html {size_mb:.1f} MB"]
    return f"{frames} frames of {points} points: {', '.join(parts)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="*", default=[f"{__file__}:Trivial"])
    parser.add_argument("--frames", type=int, nargs="+", default=[10, 1000])
    parser.add_argument("--points", type=int, nargs="+", default=[20_000, 300_000])
    args = parser.parse_args()
    for frames, points in product(args.frames, args.points):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(measure, (frames, points, args.model)), flush=True)
