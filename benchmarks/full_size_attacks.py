"""Seconds a frame of each default attack on full-size models, at nuScenes size. Meant for a GPU.

    python benchmarks/full_size_attacks.py [--preset standard] [--points 300000] [VARIANT ...]

The weights are random, and no object counts as lost, so every search takes all of its steps.
"""

import argparse
import importlib
from functools import partial

import numpy as np
import torch
from common import timed
from gradient_step import full_circle
from tabulate import tabulate

from lidar_gate import Detections
from lidar_gate.attacks.catalog import ATTACKS, Preset
from lidar_gate.attacks.scene import Scene
from lidar_gate.datasets.simulated.dataset import Simulated
from lidar_gate.detectors.checked import CheckedDetector
from lidar_gate.detectors.nets.network import Network
from lidar_gate.detectors.variants import VARIANTS
from lidar_gate.runner.devices import claim_device
from lidar_gate.runner.driver import Driver

DEFAULT_ATTACKS = [name for name, kind in ATTACKS.items() if kind.by_default]
NEVER_LOST = 1e-6


def measure(name: str, preset: Preset, cloud: torch.Tensor) -> list[object]:
    torch.manual_seed(0)
    network, dataset = Network(VARIANTS[name]).freeze().to(cloud.device), Simulated(None, "val")
    detector = CheckedDetector(network, range(len(network.classes)), cloud.device)
    boxes = cloud.new_tensor(dataset.read(next(iter(dataset.scenes()))).boxes)
    truth = Detections(boxes, torch.ones_like(boxes[:, 0]), torch.zeros_like(boxes[:, 0]).long())
    facts = cloud, boxes, truth.labels, truth.scores > 0, truth, 2.0, NEVER_LOST, None
    # The middle size: what a trained network needs is found only with its weights.
    sides = network.window_sides()
    driver, seconds = Driver(detector, 1, span=sides[len(sides) // 2]), []
    driver.predict([cloud])
    for attack in DEFAULT_ATTACKS:
        search = importlib.import_module(f"lidar_gate.attacks.{attack}").standard
        scene, budget = Scene(*facts, np.random.default_rng(0)), ATTACKS[attack].budget(preset)
        seconds.append(timed(partial(driver.run, [search(scene, budget)], budget))[1])
    return [name, len(boxes), *seconds]


def main() -> None:
    full_size = [n for n, each in VARIANTS.items() if each.dataset == "nuscenes"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", default=full_size)
    parser.add_argument("--preset", choices=["smoke", "standard"], default="standard")
    parser.add_argument("--points", type=int, default=300_000)
    args = parser.parse_args()
    cloud = full_circle(args.points).to(claim_device("auto", 0, 1))
    rows = [measure(name, args.preset, cloud) for name in args.variants]
    headings = ["model", "objects", *(ATTACKS[name].short_name for name in DEFAULT_ATTACKS)]
    print(f"On {cloud.device}", tabulate(rows, headings, floatfmt=".1f"), sep="\n")


if __name__ == "__main__":
    main()
