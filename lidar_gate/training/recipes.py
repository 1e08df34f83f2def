"""How long, and on what, each demo is trained."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch: int = 16
    window_m: float | None = None
    """A convolutional network that sees no absolute x or y can learn from small windows."""
    scenes: int = 8000
    learning_rate: float = 5e-3
    hardened: bool = False
    """With both pieces of `lidar_gate.hardening`."""
    starts_from: str | None = None
    """The demo whose shipped weights it goes on from."""


RECIPES = {
    "pointpillars/demo": Recipe(steps=12_000, window_m=15.36),
    "pointpillars/demo-hardened": Recipe(
        steps=4_000,
        window_m=15.36,
        learning_rate=2e-3,
        hardened=True,
        starts_from="pointpillars/demo",
    ),
    "pillarnest/demo": Recipe(steps=10_000, window_m=15.36),
    "centerpoint/demo": Recipe(steps=8_000, window_m=16.0),
    "focalformer3d/demo": Recipe(steps=6_000, batch=2),
}
