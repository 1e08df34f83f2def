"""Finds, before any attack starts, whatever would spoil the run."""

from collections.abc import Iterable

import torch
from torch import Tensor

from lidar_gate.attacks.catalog import ATTACKS, Access
from lidar_gate.datasets.survey import survey
from lidar_gate.detectors.checked import CheckedDetector, blame
from lidar_gate.detectors.nets.network import Network
from lidar_gate.errors import GateError
from lidar_gate.runner.devices import BATCH_SIZES
from lidar_gate.runner.driver import tap_features
from lidar_gate.runner.fingerprints import model_fingerprint
from lidar_gate.runner.run import ModelFacts, Run
from lidar_gate.runner.worker import Worker


def prepare(worker: Worker) -> Run:
    plan = worker.plan
    plan.reader.narrow(plan.frames)
    seen = survey(plan.reader, plan.frames)
    seen.refuse_misalignment(plan.dataset_kind.min_share_with_points)
    facts = {}
    for name, model in plan.models.items():
        checked = worker.detector(name)
        first = worker.frame(name, next(iter(plan.frames)))
        cloud = torch.as_tensor(first.cloud, device=worker.device)
        try:
            _check_access(checked, plan.attacks)
            _try_out(checked, {ATTACKS[attack].access for attack in plan.attacks}, cloud)
        except GateError as error:
            raise GateError(f"{name}: {error}") from None
        fingerprint = model_fingerprint(model, checked.detector, checked.label_map)
        notes = checked.detector.notes if isinstance(checked.detector, Network) else []
        facts[name] = ModelFacts(fingerprint, tuple(checked.tested_labels), tuple(notes))
    return Run(
        plan, facts, worker.device.type, BATCH_SIZES[worker.device.type], seen.dropped_points
    )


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
    checked.predict([cloud])
    if self_check := getattr(checked.detector, "self_check", None):
        with blame("its self_check()"):
            self_check(cloud)
    if "feature_module" in access:
        with tap_features(checked, clouds=1, stop=False):
            checked.candidates([cloud])
    elif "candidates" in access:
        checked.candidates([cloud])
