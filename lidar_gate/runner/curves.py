"""A trial's other budgets. Each goes on from the last, outwards from the run's own.

The run's own comes first so that a curve moves no verdict. From there an object is searched in one
direction only: downwards while it is lost, or upwards while it stands.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.attacks.scene import Scene
from lidar_gate.attacks.warm_starts import refitted
from lidar_gate.runner.driver import Ledger
from lidar_gate.runner.searching import Searcher
from lidar_gate.runner.trial import CURVE_DOWN, CURVE_UP, Trial

_STEPS_DIVISOR = 4


def along_curve(
    attack: str,
    maker: Searcher,
    judged: Searcher,
    scenes: Sequence[Scene],
    ledgers: Sequence[Ledger],
    trials: Sequence[Trial],
) -> list[Trial]:
    own, matching, trials = maker.plan.attacks[attack], maker.plan.matching, list(trials)
    # Each step of an attack that starts with its rival's search counts twice, so it gets fewer.
    divisor = _STEPS_DIVISOR + bool(ATTACKS[attack].rival)
    brief = own.model_copy(update={"steps": math.ceil(own.steps / divisor)})
    for rungs in (CURVE_DOWN, CURVE_UP):
        last, last_view = own, "attacked"
        going = {
            n: replace(scenes[n], start=ledger.edit)
            for n, ledger in enumerate(ledgers)
            if not trials[n].record.budget_fault
        }
        for view, factor in rungs.items():
            budget, onward = brief.times(factor), {}
            for n, scene in going.items():
                stands = maker.tensor(judged.matched(scene, trials[n].found[last_view]))
                scene = replace(scene, targets=scene.targets & (stands == (factor > 1)))
                if scene.start is not None and scene.targets.any():
                    onward[n] = replace(scene, start=refitted(scene.start, scene, last, budget))
            found = [trial.found[last_view] for trial in trials]
            searched, going = maker.search(attack, list(onward.values()), budget), {}
            for (n, scene), ledger in zip(onward.items(), searched, strict=True):
                fault = ledger.budget_fault(scene, budget)
                if ledger.edit is None or fault:
                    fault = f"{fault or 'broke off'}, at {factor:g} times its budget"
                    record = replace(trials[n].record, budget_fault=fault)
                    trials[n] = replace(trials[n], record=record)
                else:
                    (found[n],) = judged.found([ledger.edit.apply(scene.cloud)])
                    going[n] = replace(scene, start=ledger.edit)
            trials = [
                replace(trial, found={**trial.found, view: each.above(matching.lost_below)})
                for trial, each in zip(trials, found, strict=True)
            ]
            last, last_view = budget, view
    return trials
