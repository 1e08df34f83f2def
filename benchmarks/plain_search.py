"""The `standard` attacks against plain searches of the same budget and the same 40 passes.

    python benchmarks/plain_search.py [--cut-m MARGIN] [--skip N] [any of the gate's options]

The plain searches see the whole scene, and descend the same objective: PGD with signed steps,
PGD with momentum, and for detachment, removal by saliency. The better PGD is the baseline.
"""

from collections.abc import Callable
from functools import partial

import torch
from common import Rig, gate_parser
from tabulate import tabulate
from torch import Tensor

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.edits import Added, Edit, Moved, Removed
from lidar_gate.attacks.objectives import presence, saliency
from lidar_gate.attacks.queries import Gradient, Search
from lidar_gate.attacks.quotas import Pools, clip_shifts, count_by_owner, owner_caps, take_best
from lidar_gate.attacks.scene import Scene
from lidar_gate.runner.driver import Driver, Ledger

PASSES, MOMENTUM = 40, 0.8


def gradient_at(scene: Scene, cloud: Tensor) -> Search[Tensor]:
    slope = yield Gradient(cloud, partial(presence, scene=scene, objects=scene.targets))
    return slope.gradient


def descend(
    scene: Scene, budget: Budget, edit: Callable[[Tensor], Edit], shifts_m: Tensor, signed: bool
) -> Search[Edit]:
    assert budget.max_shift_m is not None
    velocity = torch.zeros_like(shifts_m)
    for _ in range(PASSES):
        gradient = (yield from gradient_at(scene, edit(shifts_m).apply(scene.cloud)))[
            : len(shifts_m), :3
        ]
        velocity = gradient.sign() if signed else MOMENTUM * velocity + gradient
        step_m = budget.max_shift_m / 4 * torch.nn.functional.normalize(velocity, dim=1)
        shifts_m = clip_shifts(shifts_m - step_m, budget)
    return edit(shifts_m)


def perturbation(scene: Scene, budget: Budget, signed: bool) -> Search[Edit]:
    return descend(scene, budget, Moved, torch.zeros_like(scene.xyz_m), signed)


def attachment(scene: Scene, budget: Budget, signed: bool) -> Search[Edit]:
    gradient = yield from gradient_at(scene, scene.cloud)
    owner = torch.repeat_interleave(owner_caps(scene, budget)[:-1] * scene.targets)
    sources = Pools(saliency(gradient), scene.membership.owner, len(scene.boxes)).best(owner)
    start_m = 0.05 * scene.directions(len(owner))
    return (yield from descend(scene, budget, partial(Added, sources), start_m, signed))


def detachment(scene: Scene, budget: Budget) -> Search[Edit]:
    owner = scene.membership.owner
    removed = torch.zeros_like(owner, dtype=torch.bool)
    for done in range(1, PASSES + 1):
        kept = (~removed).nonzero()[:, 0]
        gradient = yield from gradient_at(scene, scene.cloud[kept])
        due = owner_caps(scene, budget) * done // PASSES
        due -= count_by_owner(owner[removed], len(scene.boxes))
        removed[kept[take_best(saliency(gradient), owner[kept], due)]] = True
    return Removed(removed)


# The plain searches, and the steps at which ours makes as many passes.
PLAIN: dict[str, tuple[list[Callable[[Scene, Budget], Search[Edit]]], int]] = {
    "attachment": ([partial(attachment, signed=each) for each in (True, False)], PASSES // 2),
    "detachment": ([detachment], PASSES // 2),
    "perturbation": ([partial(perturbation, signed=each) for each in (True, False)], PASSES - 1),
}


def measure(rig: Rig, attack: str) -> list[object]:
    (searches, steps), budget = PLAIN[attack], rig.plan.attacks[attack]

    def lost(scenes: list[Scene], ledgers: list[Ledger]) -> int:
        return sum(rig.lost(scene, each.edit) for scene, each in zip(scenes, ledgers, strict=True))

    plain, driver = [], Driver(rig.detector, batch_size=1)
    for search in searches:
        scenes, roomy = rig.scenes(attack), budget.model_copy(update={"steps": PASSES})
        plain.append(lost(scenes, driver.run([search(s, roomy) for s in scenes], roomy)))
    scenes = rig.scenes(attack)
    ours = lost(
        scenes, rig.attacker.search(attack, scenes, budget.model_copy(update={"steps": steps}))
    )
    objects = sum(int(rig.eligible(scene).sum()) for scene in scenes)
    return [attack, objects, max(plain), ours, 1 - (objects - ours) / (objects - max(plain))]


def main() -> None:
    rig = Rig({"attack": list(PLAIN), **vars(gate_parser(__doc__).parse_args())})
    rows = [measure(rig, attack) for attack in rig.plan.attacks]
    headings = ["attack", "objects", "lost: plain", "standard", "fewer survivors"]
    print(rig.model, tabulate(rows, headings, floatfmt=".0%"), sep="\n")


if __name__ == "__main__":
    main()
