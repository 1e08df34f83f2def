"""False alarms, power and coverage of the regression test, on simulated pairs of versions.

python benchmarks/regression_power.py [--pairs 2000]

Each run has five attacks on 300 objects in 30 frames, and goes through the gate's own metrics.
"""

import argparse
from collections import Counter
from collections.abc import Iterator

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.criteria import metrics
from lidar_gate.criteria.baseline import ModelBaseline, name_of
from lidar_gate.criteria.bootstrap import Measurement
from lidar_gate.criteria.catalog import CRITERIA, REGIONS, Case, CriteriaSettings
from lidar_gate.criteria.regression import Comparison
from lidar_gate.criteria.trials import Trials
from lidar_gate.datasets.catalog import DATASETS
from lidar_gate.geometry.matching import ScoredBoxes
from lidar_gate.runner.trial import Trial

FRAMES, OBJECTS, ATTACKS = 30, 10, 5
TRUE_ASR, FLIPPING, RISE = 0.4, 0.1, 0.1
VIEWS = ("attacked", *REGIONS)


def trials_of(scores: dict[str, Array], false_scores: Array | None = None) -> Trials:
    """From each view's `(frames, objects)` scores, with 0 for an object that is not found."""
    frames, objects = scores["clean"].shape
    false_scores = np.zeros((frames, 0)) if false_scores is None else false_scores
    place = np.arange(objects + false_scores.shape[1])
    boxes = np.array([[5 + 4.5 * n, 0, 0, 4, 2, 1.5, 0] for n in place], dtype=np.float32)
    labels, points, by_frame = place % 2, 5 + 15 * place[:objects], {}
    for frame in range(frames):
        views = {}
        for view, values in scores.items():
            found = ScoredBoxes(boxes, np.append(values[frame], false_scores[frame]), labels)
            views[view] = found.where((-found.scores).argsort()).above(0)
        by_frame[str(frame)] = Trial(boxes[:objects], labels[:objects], points, points, {}, views)
    scenes = {name: name for name in by_frame}
    return Trials(by_frame, {}, scenes, DATASETS["simulated"], [0, 1], CriteriaSettings())


def measurements(attack: str, trials: Trials) -> Iterator[tuple[Case, Measurement]]:
    """Every test that flipping objects can move, but for AP."""
    functions = {
        "asr": lambda name: metrics.success_ratio(
            trials, name, name if name in REGIONS else "attacked"
        ),
        "confidence_drop": lambda name: metrics.confidence_drop(trials, name),
        "delta_fn": lambda name: metrics.added_misses(trials, name),
    }
    if attack == "0":
        functions["recall"] = lambda name: metrics.recall(trials, name)
    for criterion, of_criterion in CRITERIA.items():
        for metric in of_criterion.keys() & functions.keys():
            for name in of_criterion[metric]:
                yield Case("", "", attack, criterion, metric, name), functions[metric](name)


def comparison_with(attack: str, trials: Trials) -> Comparison:
    stored = ModelBaseline.of(trials)
    stored.record(attack, trials)
    stored.tests = {name_of(c): [m.value, *m.leave_outs] for c, m in measurements(attack, trials)}
    return Comparison(stored, tolerance=0.02, models=1, attacks=ATTACKS)


def one_pair(rng: np.random.Generator) -> Counter[str]:
    def versions(chance: Array | float, flipping: float) -> Array:
        """Two equally likely outcomes for each object, which differ for that share of them."""
        first = rng.random((FRAMES, OBJECTS)) < chance
        flip = rng.random(first.shape) < flipping / 2 / np.where(
            first, chance, 1 - np.array(chance)
        )
        return np.array([first, first ^ flip])

    def scored(found: Array) -> Array:
        return found * rng.uniform(0.3, 0.9, found.shape)

    seen, alarms, tally = versions(0.96, 0.02), 0, Counter[str]()
    clean = scored(seen)
    for attack in map(str, range(ATTACKS)):
        # Frames differ in how hard they are.
        hardness = TRUE_ASR + rng.uniform(-0.25, 0.25, (FRAMES, 1))
        views = {v: scored(~versions(hardness, FLIPPING) & seen) for v in VIEWS} | {"clean": clean}
        old, new = (trials_of({view: both[n] for view, both in views.items()}) for n in range(2))
        comparison = comparison_with(attack, old)
        for case, measured in measurements(attack, new):
            change = comparison.change(case, measured, new, case.metric != "recall")
            assert change is not None
            alarms += change.regressed
            if (case.metric, case.slice) == ("asr", "all"):
                tally["coverage of ASR"] += measured.low <= TRUE_ASR <= measured.high
                tally["coverage of its change"] += change.low <= 0 <= change.high
                main = case
    # The last attack again, on a version that also loses a tenth of all its objects.
    survivors = views["attacked"][1]
    kept = rng.random(survivors.shape) > RISE / (1 - TRUE_ASR)
    worse = trials_of({"clean": clean[1], "attacked": survivors * kept})
    change = comparison.change(main, metrics.success_ratio(worse, "all"), worse, True)
    return tally + Counter(
        {
            "false alarms": ATTACKS * (alarms > 0),
            "caught": ATTACKS * bool(change and change.regressed),
        }
    )


def rates(pairs: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    total = sum((one_pair(rng) for _ in range(pairs)), Counter[str]())
    names = "false alarms", "caught", "coverage of ASR", "coverage of its change"
    return {name: total[name] / (ATTACKS * pairs) for name in names}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=2000)
    for name, rate in rates(parser.parse_args().pairs).items():
        print(f"{name}: {rate:.1%}")
