"""Digests of all that a trial depends on. A stale trial would be a false pass."""

import hashlib
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import torch

from lidar_gate.datasets.frame import Frame
from lidar_gate.detectors.loading import modules_of
from lidar_gate.detectors.models import Model
from lidar_gate.detectors.protocol import Detector
from lidar_gate.detectors.variants import VARIANTS
from lidar_gate.runner.plan import Plan
from lidar_gate.runner.run import ModelFacts

_PACKAGE = Path(__file__).parents[1]


def _digest(parts: Iterable[bytes | str]) -> str:
    total = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        total.update(len(data).to_bytes(8, "little"))
        total.update(data)
    return total.hexdigest()[:32]


def _contents(path: Path) -> str:
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return _digest(file.read_bytes() for file in files if file.is_file())


def _source_files(model: Model) -> set[Path]:
    """The factory's file or package, and all other loaded code that is not an installed library."""
    if model.source in VARIANTS:
        return set()
    where = model.source.rpartition(":")[0]
    files = {Path(where)} if where.endswith(".py") else set()
    for name, module in list(sys.modules.items()):
        file, package = getattr(module, "__dict__", {}).get("__file__"), name.partition(".")[0]
        if not isinstance(file, str) or package in ("lidar_gate", "__main__", "__mp_main__"):
            continue
        installed = file.startswith(sysconfig.get_path("stdlib")) or "-packages" in file
        if package == where.partition(".")[0] or not installed:
            files.add(Path(file))
    return files


def model_fingerprint(
    model: Model, detector: Detector, label_map: list[int], plugins: Iterable[Path] = ()
) -> str:
    """The weights, the detector's code and the gate's."""
    code = sorted({*_PACKAGE.rglob("*.py"), *_source_files(model), *plugins})
    # A factory may find its weights without a checkpoint.
    weights = (
        value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
        for module in modules_of(detector)
        for value in module.state_dict().values()
        if torch.is_tensor(value) and value.layout == torch.strided and not value.is_quantized
    )
    return _digest(
        [
            model.source.rpartition(":")[2],
            str(label_map),
            getattr(detector, "config_text", ""),
            _contents(model.checkpoint) if model.checkpoint else "",
            _digest(weights),
            *sorted(map(_contents, code)),
        ]
    )


def trial_key(plan: Plan, facts: ModelFacts, attack: str, frame_id: str, frame: Frame) -> str:
    settings = attack, plan.recipe, plan.attacks[attack], asdict(plan.matching), plan.seed, frame_id
    arrays = frame.cloud, frame.boxes, frame.labels, *frame.extras.values()
    return _digest(
        [
            facts.fingerprint,
            repr((settings, facts.draws, facts.span, frame_id in facts.probed)),
            *(array.tobytes() for array in arrays),
        ]
    )
