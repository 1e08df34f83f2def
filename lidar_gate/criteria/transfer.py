"""Clouds that were made on one model, as another model sees them."""

from collections.abc import Iterable
from dataclasses import replace

from lidar_gate.criteria.bootstrap import UNKNOWN
from lidar_gate.criteria.metrics import success_ratio
from lidar_gate.criteria.trials import Trials
from lidar_gate.criteria.verdicts import Combined, doubt_about
from lidar_gate.runner.run import ModelFacts
from lidar_gate.runner.trial import judged_views


def as_judged(source: Trials, judge: ModelFacts) -> Trials:
    """Only the classes that both test count, since the others were not attacked."""
    views, by_frame, missing = judged_views(judge.fingerprint), {}, {}
    for frame_id, trial in source.by_frame.items():
        if views["attacked"] in trial.found:
            by_frame[frame_id] = replace(trial, found={v: trial.found[n] for v, n in views.items()})
        else:
            missing[frame_id] = trial.record.judge_faults.get(judge.fingerprint, "it was never run")
    labels = [label for label in source.tested_labels if label in judge.tested_labels]
    return Trials(by_frame, missing, source.scenes, source.dataset, labels, source.settings, ())


def worst_transfer(sources: Iterable[tuple[str, Trials]], judge: ModelFacts) -> Combined:
    """A source whose own attack is in doubt fails its own tests, and is left out here."""
    measured, left_out = {}, []
    for name, trials in sources:
        if doubt_about(trials):
            left_out.append(name)
        elif doubt := doubt_about(judged := as_judged(trials, judge)):
            return Combined(UNKNOWN, f"On the clouds made on {name}", doubt)
        elif (each := success_ratio(judged, "all")).count:
            measured[name] = each
    words = [f"Left out, as invalid or unfinished: {', '.join(left_out)}"] * bool(left_out)
    if not measured:
        return Combined(UNKNOWN, "".join(words))
    worst = max(measured, key=lambda name: measured[name].value)
    return Combined(measured[worst], ". ".join([f"The worst clouds were made on {worst}", *words]))
