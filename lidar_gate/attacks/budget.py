"""What an attack may spend on one frame. Where several bounds are set, all hold."""

import math

from pydantic import BaseModel, ConfigDict, Field


class Budget(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    max_shift_m: float | None = Field(default=None, gt=0, le=100)
    """How far a point may move, or an added point lie from the point that it copies."""
    max_points: int | None = Field(default=None, gt=0, le=1_000_000)
    """Added or removed per frame."""
    max_share: float | None = Field(default=None, gt=0, le=1)
    """Of one object's points, removed."""
    points_per_object: int | None = Field(default=None, gt=0, le=10_000)
    """Added."""
    steps: int = Field(default=1, gt=0, le=1_000_000)
    """Gradient steps, rounds of removal, or generations."""
    queries: int | None = Field(default=None, gt=0, le=1_000_000)
    """Clouds that a black-box attack may have predicted."""
    # A corruption has one of these instead.
    visibility_m: float | None = Field(default=None, ge=10, le=100_000)
    snow_mm_per_h: float | None = Field(default=None, gt=0, le=20)
    """As water."""
    water_mm: float | None = Field(default=None, gt=0, le=1.2)
    blur_m: float | None = Field(default=None, gt=0, le=10)
    share: float | None = Field(default=None, gt=0, le=1)
    one_beam_in: int | None = Field(default=None, gt=1, le=64)

    @property
    def bounds(self) -> dict[str, float]:
        """What may be edited, whatever the effort."""
        return self.model_dump(exclude={"steps", "queries"}, exclude_none=True)

    @property
    def knob(self) -> str | None:
        """The bound that a curve varies."""
        keys = "max_share", "points_per_object", "max_points", "max_shift_m"
        return next((key for key in keys if key in self.bounds), None)

    def times(self, factor: float) -> "Budget":
        """With its knob, and any bound on the whole frame, that many times as large."""
        keys = {self.knob, "max_points"} & self.bounds.keys()
        scaled = {key: factor * value for key, value in self.bounds.items() if key in keys}
        for key in scaled.keys() & {"points_per_object", "max_points"}:
            scaled[key] = math.ceil(scaled[key])
        if "max_share" in scaled:
            scaled["max_share"] = min(1.0, scaled["max_share"])
        return self.model_copy(update=scaled)
