"""What an attack may spend on one frame. Where several bounds are set, all hold."""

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

    @property
    def bounds(self) -> dict[str, float]:
        """What may be edited, whatever the effort."""
        return self.model_dump(exclude={"steps", "queries"}, exclude_none=True)
