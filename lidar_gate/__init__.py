"""Attack LiDAR 3D object detectors, and fail CI when one is too fragile.

Every pytest run on the machine imports this file, so it must not import torch.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from lidar_gate.detectors.protocol import Detections, Detector
from lidar_gate.errors import GateError
from lidar_gate.version import VERSION

if TYPE_CHECKING:
    from pathlib import Path

    import torch

__all__ = ["Detections", "Detector", "GateError", "load_detector"]
__version__ = VERSION


def load_detector(
    model: str, checkpoint: str | Path | None = None, device: str | torch.device = "cpu"
) -> Detector:
    """Load what `--model` would: a built-in name, a factory, or a table of ./robustness.toml."""
    from lidar_gate.cli.settings import model_from_python
    from lidar_gate.detectors.loading import load

    return load(model_from_python(model, checkpoint), device)
