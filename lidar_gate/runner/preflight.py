"""Finds, before any attack starts, whatever would spoil the run."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lidar_gate.attacks.catalog import ATTACKS, Access
from lidar_gate.datasets.frame import Sweeps
from lidar_gate.datasets.survey import Survey, survey
from lidar_gate.detectors.checked import CheckedDetector
from lidar_gate.detectors.glimpses import spans_to_try
from lidar_gate.detectors.nets.network import Network
from lidar_gate.errors import GateError
from lidar_gate.geometry.boxes import locate_points, rotate_xy
from lidar_gate.runner.devices import BATCH_SIZES
from lidar_gate.runner.fingerprints import model_fingerprint
from lidar_gate.runner.gradients import tap_features
from lidar_gate.runner.probes import choose_probe_frames
from lidar_gate.runner.run import ModelFacts, Run
from lidar_gate.runner.searching import Searcher
from lidar_gate.runner.seeds import seed_detector
from lidar_gate.runner.spans import choose_span

if TYPE_CHECKING:
    from lidar_gate.runner.worker import Worker

_DRAWS = 4


def prepare(worker: Worker) -> Run:
    plan = worker.plan
    plan.reader.narrow(plan.frames)
    seen = survey(plan.reader, plan.frames)
    seen.refuse_misalignment(plan.dataset_kind.min_share_with_points)
    facts = {
        name: facts_of(worker, name, choose_probe_frames(seen, worker.detector(name).tested_labels))
        for name in plan.models
    }
    device = worker.device.type
    return Run(
        plan,
        facts,
        device,
        BATCH_SIZES[device],
        seen.dropped_points,
        seen.frame_sums,
        seen.inner_to_outer(),
        _example(worker, seen),
    )


def facts_of(worker: Worker, name: str, probed: tuple[str, ...]) -> ModelFacts:
    attacks, stand_in = worker.plan.attacks, worker.plan.models[name].surrogate
    borrowed = tuple(_lacking(worker.detector(name), attacks)) if stand_in else ()
    facts = _tried(worker, name, probed, [each for each in attacks if each not in borrowed])
    if not (stand_in and borrowed):
        return facts
    theirs = _tried(worker, name, probed, borrowed, surrogate=True)
    if unknown := set(facts.tested_labels) - set(theirs.tested_labels):
        classes = ",".join(worker.plan.dataset_kind.classes[label] for label in sorted(unknown))
        raise GateError(
            f"{name}: its surrogate {stand_in.name} has no class for {classes}, which would go "
            f"unattacked. Use another, or pass --ignore-classes {classes}"
        )
    note = (
        f"{', '.join(borrowed)} ran on the surrogate {stand_in.name}, and not on this detector. "
        "A pass there is weaker evidence"
    )
    return replace(facts, notes=(*facts.notes, note), borrowed=borrowed, surrogate=theirs)


def _tried(
    worker: Worker,
    name: str,
    probed: tuple[str, ...],
    attacks: Collection[str],
    surrogate: bool = False,
) -> ModelFacts:
    plan, checked = worker.plan, worker.detector(name, surrogate)
    model = plan.models[name].or_surrogate(surrogate)
    cloud = torch.as_tensor(worker.frame(name, probed[0]).cloud, device=worker.device)
    try:
        _check_access(checked, attacks)
        _try_out(checked, {ATTACKS[attack].access for attack in attacks}, cloud)
        draws = _DRAWS if _is_randomised(checked, cloud) else 1
        span = span_for(worker, name, probed, surrogate) if draws == 1 else None
    except GateError as error:
        raise GateError(f"{model.name}: {error}") from None
    fingerprint = model_fingerprint(model, checked.detector, checked.label_map, plan.plugins)
    notes = [*checked.detector.notes] if isinstance(checked.detector, Network) else []
    if model.defences:
        notes.append(f"it is attacked through its defences, {', '.join(map(str, model.defences))}")
    if draws > 1:
        notes.append(f"its output is random, so each step is taken over {draws} draws")
    return ModelFacts(fingerprint, tuple(checked.tested_labels), tuple(notes), draws, probed, span)


def _example(worker: Worker, seen: Survey) -> dict[str, Any] | None:
    """The best seen object of the first class that has one, about its own centre and heading."""
    points = seen.counts["inside"]
    if not points.any():
        return None
    best = np.lexsort((-points, seen.label, points == 0))[0]
    cloud = worker.dataset.read(seen.frame_ids[seen.frame[best]], Sweeps(0)).cloud
    xyz_m, box = torch.from_numpy(cloud[:, :3]), torch.from_numpy(seen.box[best])
    local_m = xyz_m[locate_points(xyz_m, box[None]).owner == 0] - box[:3]
    local_m[:, :2] = rotate_xy(local_m[:, :2], -box[6])
    shown = local_m[:: 1 + len(local_m) // 600].double().round(decimals=3)
    return {"size_m": box[3:6].tolist(), "points": shown.tolist()} if len(shown) else None


def span_for(
    worker: Worker, name: str, probed: Sequence[str], surrogate: bool = False
) -> float | None:
    plan, checked = worker.plan, worker.detector(name, surrogate)
    # The study's recipes look at the whole scene.
    if plan.recipe == "paper" or not spans_to_try(checked.detector):
        return None
    scenes = [Searcher(plan, checked).scene("", n, worker.frame(name, n)) for n in probed[:2]]
    return choose_span(checked, scenes, white_box=hasattr(checked.detector, "candidates"))


def _is_randomised(checked: CheckedDetector, cloud: Tensor) -> bool:
    found = []
    for seed in range(2):
        seed_detector(seed, "", "")
        found.append(checked.predict([cloud])[0].on_host().above(0.1))
    return not found[0].equals(found[1])


def _lacking(checked: CheckedDetector, attacks: Iterable[str]) -> dict[str, str]:
    """The attacks that it cannot serve, each with what is missing."""
    lacking: dict[Access, str] = {}
    if not isinstance(getattr(checked.detector, "feature_module", None), torch.nn.Module):
        lacking["feature_module"] = "feature_module"
    if not callable(getattr(checked.detector, "candidates", None)):
        lacking["candidates"] = lacking["feature_module"] = "candidates()"
    return {
        name: lacking[access] for name in attacks if (access := ATTACKS[name].access) in lacking
    }


def _check_access(checked: CheckedDetector, attacks: Iterable[str]) -> None:
    for attack, needed in _lacking(checked, attacks).items():
        unserved = _lacking(checked, ATTACKS)
        served = [
            name for name, kind in ATTACKS.items() if kind.by_default and name not in unserved
        ]
        raise GateError(
            f"{attack} needs the detector's {needed}, which it does not have. It can serve "
            f"--attack {' --attack '.join(served)}, and the rest through a --surrogate that has it"
        )


def _try_out(checked: CheckedDetector, access: set[Access], cloud: Tensor) -> None:
    if self_check := getattr(checked.detector, "self_check", None):
        with checked.guard("its self_check()"):
            self_check(cloud)
    if "feature_module" in access:
        with tap_features(checked, clouds=1, stop=False):
            checked.candidates([cloud])
    elif "candidates" in access:
        checked.candidates([cloud])
