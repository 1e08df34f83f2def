"""What five budgets cost against one, and what they lose against five full searches.

python benchmarks/curve_cost.py [--skip N] [any of the gate's options]
"""

from dataclasses import replace
from functools import partial

from common import Rig, gate_parser, timed
from tabulate import tabulate

from lidar_gate.criteria.curves import curve_of
from lidar_gate.criteria.trials import Trials
from lidar_gate.runner.attacking import Attacker
from lidar_gate.runner.trial import CURVE_DOWN, CURVE_UP


def measure(rig: Rig, attack: str) -> list[object]:
    plan, seconds = rig.plan, []
    for curve in (False, True):
        attacker = Attacker(replace(plan, curve=curve), rig.detector, span=rig.facts.span)
        trials, spent_s = timed(partial(attacker.attack_trials, attack, rig.frames, rig.clean))
        seconds.append(spent_s)
    by_frame, budget = dict(zip(rig.frames, trials, strict=True)), plan.attacks[attack]
    made = Trials(
        by_frame, {}, plan.frames, plan.dataset_kind, rig.facts.tested_labels, rig.criteria
    )
    ratios, afresh = curve_of(made, budget)["asr"], []
    for factor in (min(CURVE_DOWN.values()), max(CURVE_UP.values())):
        scenes = rig.scenes(attack)
        pairs = zip(scenes, rig.attacker.search(attack, scenes, budget.times(factor)), strict=True)
        afresh.append(sum(rig.lost(scene, each.edit) for scene, each in pairs) / ratios[0][3])
    return [attack, seconds[1] / seconds[0], ratios[0][0], afresh[0], ratios[-1][0], afresh[1]]


if __name__ == "__main__":
    rig = Rig(vars(gate_parser(__doc__).parse_args()))
    headings = ["attack", "time over one budget's", "ASR at 1/4", "afresh", "ASR at 4", "afresh"]
    rows = [measure(rig, attack) for attack in rig.plan.attacks]
    print(rig.model, tabulate(rows, headings, floatfmt=".2f"), sep="\n")
