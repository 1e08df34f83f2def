"""Finds, before any attack starts, whatever would spoil the run."""

from collections.abc import Iterable, Sequence
from typing import Any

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
from lidar_gate.runner.attacking import Attacker
from lidar_gate.runner.devices import BATCH_SIZES
from lidar_gate.runner.fingerprints import model_fingerprint
from lidar_gate.runner.gradients import tap_features
from lidar_gate.runner.probes import choose_probe_frames
from lidar_gate.runner.run import ModelFacts, Run
from lidar_gate.runner.seeds import seed_detector
from lidar_gate.runner.spans import choose_span
from lidar_gate.runner.worker import Worker

_DRAWS = 4
_ROUNDING = 1e-3


def prepare(worker: Worker) -> Run:
    plan = worker.plan
    plan.reader.narrow(plan.frames)
    seen = survey(plan.reader, plan.frames)
    seen.refuse_misalignment(plan.dataset_kind.min_share_with_points)
    facts = {}
    for name, model in plan.models.items():
        checked = worker.detector(name)
        probed = choose_probe_frames(seen, checked.tested_labels)
        first = worker.frame(name, probed[0])
        cloud = torch.as_tensor(first.cloud, device=worker.device)
        try:
            _check_access(checked, plan.attacks)
            _try_out(checked, {ATTACKS[attack].access for attack in plan.attacks}, cloud)
            draws = _DRAWS if _is_randomised(checked, cloud) else 1
            span = span_for(worker, name, probed) if draws == 1 else None
        except GateError as error:
            raise GateError(f"{name}: {error}") from None
        fingerprint = model_fingerprint(model, checked.detector, checked.label_map, plan.plugins)
        notes = checked.detector.notes if isinstance(checked.detector, Network) else []
        if draws > 1:
            notes = [*notes, f"its output is random, so each step is taken over {draws} draws"]
        labels = tuple(checked.tested_labels)
        facts[name] = ModelFacts(fingerprint, labels, tuple(notes), draws, probed, span)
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


def span_for(worker: Worker, name: str, probed: Sequence[str]) -> float | None:
    plan, checked = worker.plan, worker.detector(name)
    # The study's recipes look at the whole scene.
    if plan.recipe == "paper" or not spans_to_try(checked.detector):
        return None
    attacker, frames = Attacker(plan, checked), {n: worker.frame(name, n) for n in probed[:2]}
    clean = (trial.found["clean"] for trial in attacker.clean_trials(frames))
    scenes = [
        attacker.scene("", *pair, found) for pair, found in zip(frames.items(), clean, strict=True)
    ]
    return choose_span(checked, scenes, white_box=hasattr(checked.detector, "candidates"))


def _is_randomised(checked: CheckedDetector, cloud: Tensor) -> bool:
    found = []
    for seed in range(2):
        seed_detector(seed, "", "")
        found.append(checked.predict([cloud])[0].on_host().above(0.1))
    return not found[0].equals_within(_ROUNDING, found[1])


def _check_access(checked: CheckedDetector, attacks: Iterable[str]) -> None:
    lacking: dict[Access, str] = {}
    if not isinstance(getattr(checked.detector, "feature_module", None), torch.nn.Module):
        lacking["feature_module"] = "feature_module"
    if not callable(getattr(checked.detector, "candidates", None)):
        lacking["candidates"] = lacking["feature_module"] = "candidates()"
    for attack in attacks:
        if needed := lacking.get(ATTACKS[attack].access):
            served = [
                n for n, kind in ATTACKS.items() if kind.by_default and kind.access not in lacking
            ]
            raise GateError(
                f"{attack} needs the detector's {needed}, which it does not have. "
                f"It can serve --attack {' --attack '.join(served)}"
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
