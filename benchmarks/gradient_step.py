"""Seconds and peak memory of one gradient step of each full-size variant, under random weights.

python benchmarks/gradient_step.py [--points 300000] [--device cpu] [VARIANT ...]
"""

import argparse
import math
import multiprocessing
import resource
import time

import numpy as np
import torch

from lidar_gate.datasets.simulated.dataset import Simulated
from lidar_gate.detectors.nets.network import Network
from lidar_gate.detectors.variants import VARIANTS
from lidar_gate.geometry.boxes import rotate_xy


def full_circle(points: int) -> torch.Tensor:
    """Simulated scans, each turned another way. Sweeps of one scene would fill fewer voxels."""
    dataset, parts = Simulated(None, "val"), list[torch.Tensor]()
    for number, frame_id in enumerate(dataset.scenes()):
        cloud = torch.from_numpy(np.pad(dataset.read(frame_id).cloud, ((0, 0), (0, 1))))
        cloud[:, :2] = rotate_xy(cloud[:, :2], torch.tensor(number * math.pi / 2))
        parts.append(cloud)
        if sum(map(len, parts)) >= points:
            break
    return torch.cat(parts)[:points]


def measure(name: str, points: int, device: str, steps: int) -> str:
    torch.manual_seed(0)
    network = Network(VARIANTS[name]).freeze().to(device)
    cloud = full_circle(points).to(device).requires_grad_()
    seconds = []
    for _ in range(steps):
        started = time.perf_counter()
        (found,) = network.candidates([cloud])
        (gradient,) = torch.autograd.grad(found.scores.sum() + found.boxes.sum(), cloud)
        if not gradient.any():
            raise RuntimeError(f"{name}: no gradient reached the points")
        seconds.append(time.perf_counter() - started)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if device != "cpu":
        peak_bytes = torch.cuda.max_memory_allocated()
    return f"{name:42} {min(seconds):6.2f} s {peak_bytes / 1e9:5.1f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*")
    parser.add_argument("--points", type=int, default=300_000)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=2, help="the quickest is reported")
    args = parser.parse_args()
    for name in args.variants or [name for name, each in VARIANTS.items() if not each.is_demo]:
        # A process for each, since a peak cannot be reset.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(measure, (name, args.points, args.device, args.steps)), flush=True)


if __name__ == "__main__":
    main()
