"""The `standard` attacks against plain searches of the same budget, on the same frames.

    python benchmarks/plain_search.py [--cut-m MARGIN] [any of the gate's options]

The plain searches are projected descent with momentum on the same objective, and
removal by saliency in ten rounds.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from tabulate import tabulate
from torch import Tensor
from tqdm import tqdm

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.edits import Added, Edit, Moved, Removed
from lidar_gate.attacks.objectives import presence, saliency
from lidar_gate.attacks.queries import Gradient, Search
from lidar_gate.attacks.quotas import Pools, clip_shifts, count_by_owner, owner_caps, take_best
from lidar_gate.attacks.scene import Scene
from lidar_gate.cli.options import OPTIONS
from lidar_gate.cli.settings import resolve_settings
from lidar_gate.datasets.frame import Frame
from lidar_gate.geometry.boxes import locate_points
from lidar_gate.geometry.matching import ScoredBoxes, match_by_centre
from lidar_gate.runner.attacking import Attacker
from lidar_gate.runner.driver import Driver
from lidar_gate.runner.worker import Worker

STEPS, ROUNDS, MOMENTUM = 20, 10, 0.8


def gradient_at(scene: Scene, cloud: Tensor) -> Search[Tensor]:
    slope = yield Gradient(cloud, partial(presence, scene=scene, objects=scene.targets))
    return slope.gradient


def descend(
    scene: Scene, budget: Budget, edit: Callable[[Tensor], Edit], shifts_m: Tensor
) -> Search[Edit]:
    assert budget.max_shift_m is not None
    velocity = torch.zeros_like(shifts_m)
    for _ in range(STEPS):
        gradient = yield from gradient_at(scene, edit(shifts_m).apply(scene.cloud))
        velocity = MOMENTUM * velocity + gradient[: len(shifts_m), :3]
        step_m = budget.max_shift_m / 4 * torch.nn.functional.normalize(velocity, dim=1)
        shifts_m = clip_shifts(shifts_m - step_m, budget)
    return edit(shifts_m)


def perturbation(scene: Scene, budget: Budget) -> Search[Edit]:
    return descend(scene, budget, Moved, torch.zeros_like(scene.xyz_m))


def attachment(scene: Scene, budget: Budget) -> Search[Edit]:
    gradient = yield from gradient_at(scene, scene.cloud)
    owner = torch.repeat_interleave(owner_caps(scene, budget)[:-1] * scene.targets)
    sources = Pools(saliency(gradient), scene.membership.owner, len(scene.boxes)).best(owner)
    start_m = 0.05 * scene.directions(len(owner))
    return (yield from descend(scene, budget, partial(Added, sources), start_m))


def detachment(scene: Scene, budget: Budget) -> Search[Edit]:
    owner = scene.membership.owner
    removed = torch.zeros_like(owner, dtype=torch.bool)
    for done in range(1, ROUNDS + 1):
        kept = (~removed).nonzero()[:, 0]
        gradient = yield from gradient_at(scene, scene.cloud[kept])
        due = owner_caps(scene, budget) * done // ROUNDS
        due -= count_by_owner(owner[removed], len(scene.boxes))
        removed[kept[take_best(saliency(gradient), owner[kept], due)]] = True
    return Removed(removed)


PLAIN = {"attachment": attachment, "detachment": detachment, "perturbation": perturbation}


def cut_to_objects(frame: Frame, labels: list[int], margin_m: float) -> Frame:
    grown = torch.tensor(frame.boxes[np.isin(frame.labels, labels)])
    grown[:, 3:6] += 2 * margin_m
    near = locate_points(torch.tensor(frame.cloud[:, :3]), grown).owner >= 0
    return replace(frame, cloud=frame.cloud[near.numpy()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    for name, details in OPTIONS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", **details)
    parser.add_argument("--cut-m", type=float, help="keep only the points this near an object")
    given = vars(parser.parse_args())
    cut_m = given.pop("cut_m", None)
    plan = resolve_settings({"attack": list(PLAIN), **given}).plan
    worker = Worker(plan)
    model = next(iter(plan.models))
    detector = worker.detector(model)
    attacker, driver = Attacker(plan, detector), Driver(detector, batch_size=1)

    def found_in(boxes: ScoredBoxes, scene: Scene) -> Tensor:
        truth = scene.boxes.cpu().numpy(), scene.labels.cpu().numpy()
        confident = boxes.above(plan.matching.score_threshold)
        return torch.from_numpy(match_by_centre(confident, *truth, plan.matching.radius_m) >= 0)

    counts = {attack: torch.zeros(3, dtype=torch.long) for attack in plan.attacks}
    for frame_id in tqdm(plan.frames):
        frame = worker.frame(model, frame_id)
        if cut_m is not None:
            frame = cut_to_objects(frame, detector.tested_labels, cut_m)
        clean = attacker.clean_trials({frame_id: frame})[0].found["clean"]
        for attack, budget in plan.attacks.items():
            scene = attacker.scene(attack, frame_id, frame, clean)
            if not scene.targets.any():
                continue
            (ours,) = attacker.search(attack, [scene])
            (plain,) = driver.run([PLAIN[attack](scene, budget)], budget)
            eligible = found_in(clean, scene)
            counts[attack][0] += eligible.sum()
            for column, edit in enumerate((plain.edit, ours.edit), start=1):
                assert edit is not None
                after = driver.predict([edit.apply(scene.cloud)])[0].on_host()
                counts[attack][column] += (eligible & ~found_in(after, scene)).sum()
    rows = [[attack, *row.tolist()] for attack, row in counts.items()]
    print(tabulate(rows, ["attack", "objects", "lost to the plain search", "lost to standard"]))


if __name__ == "__main__":
    main()
