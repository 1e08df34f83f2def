"""How long, and on what, each demo is trained."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch: int = 16
    window_m: float | None = None
    """A convolutional network that sees no absolute x or y can learn from small windows."""
    scenes: int = 8000


RECIPES = {
    "pointpillars/demo": Recipe(steps=12_000, window_m=15.36),
    "pillarnest/demo": Recipe(steps=10_000, window_m=15.36),
    "centerpoint/demo": Recipe(steps=8_000, window_m=16.0),
    "focalformer3d/demo": Recipe(steps=6_000, batch=2),
}
