"""A digest of all that makes a detector what it is. A stale trial would be a false pass."""

import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

import torch

from lidar_gate.detectors.loading import modules_of
from lidar_gate.detectors.models import Model
from lidar_gate.detectors.protocol import Detector
from lidar_gate.detectors.variants import VARIANTS
from lidar_gate.runner.digests import contents, digest, own_code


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
    code = {*_source_files(model), *plugins}
    # A factory may find its weights without a checkpoint.
    weights = (
        value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
        for module in modules_of(detector)
        for value in module.state_dict().values()
        if torch.is_tensor(value) and value.layout == torch.strided and not value.is_quantized
    )
    return digest(
        [
            model.source.rpartition(":")[2],
            str(label_map),
            repr(model.defences),
            own_code(),
            getattr(detector, "config_text", ""),
            contents(model.checkpoint) if model.checkpoint else "",
            digest(weights),
            *sorted(map(contents, code)),
        ]
    )
