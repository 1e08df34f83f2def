"""The table of built-in detectors."""

from lidar_gate.detectors.specs import Variant
from lidar_gate.detectors.variants import centerpoint, focalformer3d, pillarnest, pointpillars

_ARCHITECTURES = {
    "pointpillars": pointpillars,
    "pillarnest": pillarnest,
    "centerpoint": centerpoint,
    "focalformer3d": focalformer3d,
}

VARIANTS: dict[str, Variant] = {
    f"{architecture}/{name}": variant
    for architecture, module in _ARCHITECTURES.items()
    for name, variant in module.VARIANTS.items()
}

# What a bare architecture name means on each dataset.
USUAL_VARIANTS: dict[str, dict[str, str]] = {
    architecture: {"simulated": "demo", **module.STUDY_VARIANTS}
    for architecture, module in _ARCHITECTURES.items()
}
