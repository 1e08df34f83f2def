"""The time in which the `standard` search reaches the ASR of the study's recipe.

    python benchmarks/time_to_asr.py [--cut-m MARGIN] [--skip N] [any of the gate's options]

Both match within 2 m. The search gets the recipe's point counts, and a shift no larger than the
largest that the recipe took on that frame. It takes more steps, and within those a larger share of
that shift, until it loses as many objects; the time is that of the first setting that does.
After 16 steps only the best share is kept.
"""

from collections.abc import Sequence
from functools import partial

import torch
from common import Rig, gate_parser, timed
from tabulate import tabulate

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.attacks.edits import Added, Edit, Moved
from lidar_gate.runner.driver import Ledger

STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 384)
STEPS_WITH_EVERY_SHARE = 16
SHARES_OF_SHIFT = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)


def shifts_m(edit: Edit | None) -> torch.Tensor:
    return edit.shifts_m.norm(dim=1) if isinstance(edit, Added | Moved) else torch.zeros(0)


def rms_m(ledgers: list[Ledger]) -> float | None:
    """Over all points of the cloud, or over the added ones."""
    every_m = torch.cat([shifts_m(each.edit) for each in ledgers])
    return float(every_m.square().mean().sqrt()) if len(every_m) else None


def like(recipe: Budget, edit: Edit | None, steps: int, share: float) -> Budget:
    taken_m = shifts_m(edit)
    if not len(taken_m):
        return Budget(max_points=recipe.max_points, steps=steps)
    budget = Budget(max_shift_m=max(share * float(taken_m.max()), 1e-6), steps=steps)
    if isinstance(edit, Added):
        return budget.model_copy(update={"max_points": len(taken_m)})
    return budget


def measure(rig: Rig, attack: str) -> list[object]:
    scenes, recipe = rig.scenes(attack), ATTACKS[attack].paper
    theirs, recipe_s = timed(lambda: rig.paper.search(attack, scenes))
    wanted = sum(rig.lost(scene, each.edit) for scene, each in zip(scenes, theirs, strict=True))
    row = [attack, sum(rig.eligible(scene).sum() for scene in scenes), wanted, recipe_s]

    def attempt(steps: int, share: float) -> tuple[int, float, list[Ledger]]:
        ours, seconds, lost = list[Ledger](), 0.0, 0
        for scene, their in zip(rig.scenes(attack), theirs, strict=True):
            budget = like(recipe, their.edit, steps, share)
            (ledger,), spent_s = timed(partial(rig.attacker.search, attack, [scene], budget))
            ours.append(ledger)
            seconds, lost = seconds + spent_s, lost + rig.lost(scene, ledger.edit)
        return lost, seconds, ours

    shares: Sequence[float] = SHARES_OF_SHIFT if attack != "detachment" else [1]
    for steps in STEPS:
        lost_by_share = {}
        for share in shares:
            lost, seconds, ours = attempt(steps, share)
            if lost >= wanted:
                return [*row, lost, steps, seconds, recipe_s / seconds, rms_m(theirs), rms_m(ours)]
            lost_by_share[share] = lost
        if seconds > recipe_s / 4:
            break
        if steps >= STEPS_WITH_EVERY_SHARE:
            shares = [max(reversed(shares), key=lost_by_share.__getitem__)]
    return [*row, max(lost_by_share.values()), "not reached"]


def main() -> None:
    given = vars(gate_parser(__doc__).parse_args())
    rig = Rig(given)
    headings = ["attack", "objects", "recipe: lost", "s", "search: lost", "steps", "s", "ratio"]
    rows = [measure(rig, attack) for attack in rig.plan.attacks]
    print(
        rig.model,
        tabulate(rows, [*headings, "RMS: recipe", "search"], floatfmt=".3f", missingval="-"),
        sep="\n",
    )


if __name__ == "__main__":
    main()
