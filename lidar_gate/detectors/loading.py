"""From a model's description to a frozen detector on a device."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from zlib import crc32

import torch
from torch import nn

from lidar_gate.detectors.built_in import load_built_in
from lidar_gate.detectors.checked import blame
from lidar_gate.detectors.defended import Defended
from lidar_gate.detectors.mmdet3d import MMDet3DDetector
from lidar_gate.detectors.models import MMDET3D, Model
from lidar_gate.detectors.protocol import Detector
from lidar_gate.detectors.variants import VARIANTS
from lidar_gate.errors import GateError


def load(model: Model, device: str | torch.device) -> Detector:
    detector = _undefended(model, device)
    return Defended(detector, model.defences) if model.defences else detector


def _undefended(model: Model, device: str | torch.device) -> Detector:
    if model.source in VARIANTS:
        assert model.checkpoint is not None
        return load_built_in(model.source, model.checkpoint).to(device)
    if model.source.startswith(MMDET3D):
        config = Path(model.source.removeprefix(MMDET3D))
        with blame(model.name):
            return MMDet3DDetector(config, model.checkpoint, torch.device(device))

    factory = model.source.rpartition(":")[2]
    module = import_source(model.source.rpartition(":")[0])
    if not callable(getattr(module, factory, None)):
        raise GateError(f"{module.__file__} has no function {factory}()")
    with blame(model.name):
        detector = getattr(module, factory)(model.checkpoint, torch.device(device))
    classes = getattr(detector, "classes", None)
    listed = isinstance(classes, Sequence) and not isinstance(classes, str)
    if not (listed and classes and all(isinstance(name, str) for name in classes)):
        raise GateError(f"{model.name}: the detector needs `classes`, a list of names")
    if not callable(getattr(detector, "predict", None)):
        raise GateError(f"{model.name}: the detector needs a method predict(clouds)")
    for part in modules_of(detector):
        part.eval()
        part.requires_grad_(False)
    return detector


def modules_of(detector: Detector) -> list[nn.Module]:
    """The detector itself, or else the torch modules that it holds."""
    if isinstance(detector, Defended):
        return modules_of(detector.detector)
    if isinstance(detector, nn.Module):
        return [detector]
    attributes = getattr(detector, "__dict__", {}).values()
    return [value for value in attributes if isinstance(value, nn.Module)]


def import_source(where: str) -> ModuleType:
    """Import as `python FILE.py` or `python -m MODULE` would, so that sibling files are found."""
    is_file = where.endswith(".py")
    folder = str(Path(where).parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    with blame(f"importing {where}"):
        if not is_file:
            return importlib.import_module(where)
        # Not under its own name: two versions of a detector are often files of the same name.
        name = f"_gated_{crc32(where.encode()):08x}"
        spec = importlib.util.spec_from_file_location(name, where)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
