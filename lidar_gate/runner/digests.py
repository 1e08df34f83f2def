"""Digests of files, frames and trials. They need no detector, and no torch."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict
from functools import cache
from pathlib import Path

from lidar_gate.datasets.frame import Frame
from lidar_gate.detectors.models import MMDET3D, Model
from lidar_gate.runner.plan import Plan
from lidar_gate.runner.run import ModelFacts

PACKAGE = Path(__file__).parents[1]


def digest(parts: Iterable[bytes | str]) -> str:
    total = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        total.update(len(data).to_bytes(8, "little"))
        total.update(data)
    return total.hexdigest()[:32]


def contents(path: Path) -> str:
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return digest(file.read_bytes() for file in files if file.is_file())


def frame_digest(frame: Frame) -> str:
    arrays = frame.cloud, frame.boxes, frame.labels, *frame.extras.values()
    return digest(array.tobytes() for array in arrays)


def trial_key(plan: Plan, facts: ModelFacts, attack: str, frame_id: str, frame: str) -> str:
    settings = attack, plan.recipe, plan.attacks[attack], asdict(plan.matching), plan.seed, frame_id
    made = facts.draws, facts.span, frame_id in facts.probed, plan.dataset_kind.sensor
    surrogate = facts.surrogate if attack in facts.borrowed else None
    return digest([facts.fingerprint, repr((settings, made, surrogate)), frame])


@cache
def own_code() -> str:
    """Read once, like the code that the process runs."""
    return digest(sorted(map(contents, PACKAGE.rglob("*.py"))))


def named_files(plan: Plan) -> dict[str, str]:
    """The files that the settings name, each with its digest."""
    models = [each for model in plan.models.values() for each in (model, model.surrogate) if each]
    files = [*plan.plugins, *(file for model in models for file in _files_of(model))]
    return {str(file): contents(file) for file in files}


def _files_of(model: Model) -> list[Path]:
    # A demo's weights lie in the package, wherever that is installed.
    files = [model.checkpoint] if model.checkpoint and not model.has_demo_weights else []
    where = model.source.rpartition(":")[0]
    if model.source.startswith(MMDET3D):
        return [*files, Path(model.source.removeprefix(MMDET3D))]
    return [*files, Path(where)] if where.endswith(".py") else files
