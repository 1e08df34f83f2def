"""Checks that an attack really attacked. A broken attack looks just like a robust detector."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.criteria.bootstrap import Measurement
from lidar_gate.criteria.metrics import success_ratio
from lidar_gate.criteria.trials import Trials

_SIGNIFICANCE = 0.01
_FEW_LOST = 0.2
_OVERLOOKED = 0.25
# Two sound searches differ a little, and on thousands of objects any difference is significant.
_MATERIAL_SHARE = 0.05


@dataclass(frozen=True)
class Check:
    measurement: Measurement
    fault: str | None
    """What is wrong and what to try, or None if all is well."""


def _share(count: int, total: int, fault: str | None) -> Check:
    return Check(
        Measurement(count / total if total else math.nan, math.nan, math.nan, total), fault
    )


def _probed(trials: Trials, name: str, size: int) -> list[int]:
    counts = [each.record.probes.get(name, [0] * size) for each in trials.each]
    return np.sum([[0] * size, *counts], axis=0).tolist()


def _too_few(count: int, total: int, expected_share: float) -> bool:
    """Whether a count lies below that share beyond chance."""
    from scipy.special import bdtr  # Slow to import.

    return bool(total and bdtr(count, total, expected_share) < _SIGNIFICANCE)


def _every_trial(trials: Trials, field: str, advice: str) -> Check:
    """Its value is the share of the attacked frames that went wrong."""
    records = {frame_id: trial.record for frame_id, trial in trials.by_frame.items()}
    faults = {name: fault for name, each in records.items() if (fault := getattr(each, field))}
    attacked = sum(1 for name, each in records.items() if each.targets or name in faults)
    share = len(faults) / attacked if attacked else math.nan
    objects = sum(each.targets for each in records.values())
    fault = None
    if faults:
        frame_id, what = next(iter(faults.items()))
        fault = (
            f"the attack {what} on frame {frame_id} ({len(faults)} of {attacked} frames). {advice}"
        )
    return Check(Measurement(share, math.nan, math.nan, objects), fault)


def gradient(trials: Trials) -> Check:
    advice = (
        "The scores of candidates() must be differentiable in the points: look for detach(), "
        "no_grad(), a voxeliser without a backward pass, or a square root at zero."
    )
    return _every_trial(trials, "gradient_fault", advice)


def budget(trials: Trials) -> Check:
    return _every_trial(
        trials, "budget_fault", "Its edit was not used. This is the attack's fault."
    )


def repeatable(trials: Trials) -> Check:
    changed, total = _probed(trials, "repeatable", 2)
    fault = (
        f"the scores of {changed} of {total} objects changed when the same cloud came again with "
        "the same seed. Look for state kept between calls, or a layer in training mode. Draw "
        "random numbers from the global generator of torch, numpy or random, which the gate seeds."
    )
    # On a GPU, rounding may tip one box in NMS.
    return _share(changed, total, fault if changed > max(1, 0.1 * total) else None)


def agreement(trials: Trials) -> Check:
    far_off, seems_lost, total = _probed(trials, "agreement", 3)
    advice = "candidates() must give the boxes, scores and labels that predict() chooses from."
    fault = None
    if seems_lost > max(1, 0.1 * total):
        fault = f"candidates() lacks {seems_lost} of {total} objects that predict() finds. {advice}"
    elif far_off > max(1, 0.5 * total):
        fault = f"candidates() scores {far_off} of {total} objects far from predict(). {advice}"
    return _share(max(far_off, seems_lost), total, fault)


def direction(trials: Trials) -> Check:
    """The better of two sizes of step counts, since a sound loss is jagged at cell borders."""
    *by_size, total = _probed(trials, "direction", 3)
    fault = (
        f"a small step against the gradient weakened only {max(by_size)} of {total} objects. Look "
        "for a hand-written backward pass with a wrong sign, swapped axes or shuffled points."
    )
    return _share(max(by_size), total, fault if _too_few(max(by_size), total, 0.85) else None)


def progress(trials: Trials) -> Check:
    """Every search lowers the objects' scores, and a fresh prediction must show that."""
    eligible = trials.matches("clean").found
    before, after = (
        np.nan_to_num(trials.matches(v).score[eligible]) for v in ("clean", "attacked")
    )
    weaker, stronger = int((after < before - 1e-6).sum()), int((after > before + 1e-6).sum())
    fault = (
        f"the attack lowered the scores of {weaker} of {len(before)} objects, and raised those of "
        f"{stronger}. Check that the detector reads the cloud that it is given, that its scores "
        "are not constants, and that the budget leaves something to edit."
    )
    in_vain = weaker <= stronger and after.sum() >= before.sum() - 1e-6 * len(before)
    return _share(weaker, len(before), fault if in_vain and len(before) else None)


def control(trials: Trials) -> Check:
    """Its value is the ASR of a random edit of the same size. A sign test compares the two."""
    eligible = trials.matches("clean").found
    attacked, random = (trials.matches(view).found[eligible] for view in ("attacked", "control"))
    wins, losses = int((random & ~attacked).sum()), int((attacked & ~random).sum())
    fault = (
        f"a random edit of the same size lost {losses} objects that the attack did not, against "
        f"{wins} the other way. Check that the gradient of candidates() points the right way."
    )
    is_worse = _too_few(wins, wins + losses, 0.5)
    return Check(success_ratio(trials, "all", view="control"), fault if is_worse else None)


def large_budget(trials: Trials) -> Check:
    lost, total = _probed(trials, "large_budget", 2)
    fault = (
        f"the attack loses few objects, and only {lost} of {total} with a far larger budget, which "
        "no sound detector withstands. Check that the detector reads the cloud that it is given, "
        "and keeps no results between calls."
    )
    loses_few = success_ratio(trials, "all").value < _FEW_LOST
    is_unable = lost < _FEW_LOST * total and _too_few(lost, total, 0.5)
    return _share(lost, total, fault if loses_few and is_unable else None)


def black_box(trials: Trials) -> Check:
    """Its value is the share of objects that only the black-box attack lost."""
    counts = [_probed(trials, "black_box", 3)]
    if (rival := trials.rival_survivors) is not None:
        eligible = trials.matches("clean").found
        ours, theirs = trials.matches("attacked").found[eligible], rival[eligible]
        counts.append([int((ours & ~theirs).sum()), int((theirs & ~ours).sum()), len(ours)])
    for losses, wins, total in counts:
        if losses - wins > _MATERIAL_SHARE * total and _too_few(wins, wins + losses, 0.5):
            fault = (
                f"a black-box search with the same budget lost {losses} objects that this attack "
                f"did not, against {wins} the other way. The gradient of candidates() hides what "
                "hurts the detector: look for rounding, clipping or a detached branch."
            )
            return _share(losses, total, fault)
    return _share(counts[0][0], counts[0][2], None)


def edited(trials: Trials) -> Check:
    changed = sum(each.record.edited for each in trials.each)
    fault = (
        "the corruption changed no point of any frame. Check its severity, and that the clouds "
        "have intensities and lie around the sensor ([dataset] has sensor_m)."
    )
    return _share(changed, len(trials.each), None if changed else fault)


def reads_cloud(trials: Trials) -> Check:
    """It stands in for `large_budget` where no search ran on the detector itself."""
    lost, total = _probed(trials, "reads_cloud", 2)
    fault = (
        f"the detector loses only {lost} of {total} objects when their points are taken away. "
        "Check that it reads the cloud that it is given, and keeps no results between calls."
    )
    return _share(lost, total, fault if lost < total / 2 and _too_few(lost, total, 0.8) else None)


def coverage(trials: Trials) -> Check:
    overlooked = sum(each.record.overlooked for each in trials.each)
    total = int(trials.matches("clean").found.sum())
    fault = (
        f"the surrogate does not find {overlooked} of the {total} objects that the detector does, "
        "so they were not attacked. Use a surrogate that is more like it."
    )
    return _share(total - overlooked, total, fault if overlooked > _OVERLOOKED * total else None)


# Causes come before their symptoms.
CHECKS: tuple[Callable[[Trials], Check], ...] = (
    *(gradient, budget, repeatable, agreement, direction, coverage, edited, reads_cloud),
    *(progress, control, large_budget, black_box),
)


def applying(attack: str, recipe: str, is_borrowed: bool = False) -> list[str]:
    kind = ATTACKS[attack]
    if kind.corruption:
        return ["budget", "repeatable", "edited", "reads_cloud"]
    return [
        *("budget", "repeatable", "progress", "control", "large_budget"),
        *("gradient", "agreement", "direction") * (kind.access != "predict"),
        *("black_box",) * (kind.rival is not None and recipe == "standard"),
        *("reads_cloud", "coverage") * is_borrowed,
    ]


def first_fault(trials: Trials) -> str | None:
    checks = (check for check in CHECKS if check.__name__ in trials.checks)
    return next((fault for check in checks if (fault := check(trials).fault)), None)
