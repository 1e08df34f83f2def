"""What a config's test pipeline does to the points, in a form that keeps their gradient."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from lidar_gate.detectors.nets.layers import check_columns
from lidar_gate.errors import GateError

Step = Mapping[str, Any]

_LEAVE_POINTS_ALONE = {
    *("LoadAnnotations3D", "ObjectNameFilter", "ObjectRangeFilter", "Pack3DDetInputs"),
    # Inside MultiScaleFlipAug3D, which is checked to ask for no flip and no scaling.
    "RandomFlip3D",
}


def _kind(step: Step) -> str:
    return str(getattr(step["type"], "__name__", step["type"])).rpartition(".")[2]


def _flattened(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        if _kind(step) != "MultiScaleFlipAug3D":
            yield step
        elif step.get("flip") or step.get("pts_scale_ratio") not in (1, [1]):
            raise GateError("the test pipeline's test-time augmentation is not supported")
        else:
            yield from _flattened(step["transforms"])


def _columns(use_dim: int | Sequence[int]) -> list[int]:
    return list(range(use_dim) if isinstance(use_dim, int) else use_dim)


@dataclass
class PointPipeline:
    file_columns: int = 0
    columns: list[int] = field(default_factory=list)
    squashed: list[int] = field(default_factory=list)
    """The columns that go through tanh."""
    range_m: Sequence[float] | None = None
    sweeps: int = 0
    drops_close_points: bool = False
    pads_sweeps: bool = False
    unknown: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, steps: Sequence[Step]) -> "PointPipeline":
        pipeline = cls()
        for step in _flattened(steps):
            pipeline._add(_kind(step), step)
        return pipeline

    def _add(self, kind: str, step: Step) -> None:
        if kind == "LoadPointsFromFile" and not step.get("shift_height"):
            self.columns = _columns(step.get("use_dim", 3))
            self.file_columns = step.get("load_dim", 6)
            flags = {3: "norm_intensity", 4: "norm_elongation"}
            self.squashed = [self.columns[place] for place, flag in flags.items() if step.get(flag)]
        elif kind == "LoadPointsFromMultiSweeps":
            self.sweeps = step.get("sweeps_num", 10)
            self.drops_close_points = step.get("remove_close", False)
            self.pads_sweeps = step.get("pad_empty_sweeps", False)
            self.columns = [self.columns[i] for i in _columns(step.get("use_dim", [0, 1, 2, 4]))]
        elif kind == "PointsRangeFilter":
            self.range_m = step["point_cloud_range"]
        elif kind == "GlobalRotScaleTrans" and list(step.get("rot_range", [1])) == [0, 0]:
            return
        elif kind not in _LEAVE_POINTS_ALONE:
            self.unknown.append(kind)

    def __call__(self, cloud: Tensor) -> Tensor:
        check_columns(cloud, self.columns)
        if self.range_m is not None:
            low_m, high_m = cloud.new_tensor(self.range_m).view(2, 3)
            cloud = cloud[((cloud[:, :3] > low_m) & (cloud[:, :3] < high_m)).all(dim=1)]
        chosen = (cloud[:, i].tanh() if i in self.squashed else cloud[:, i] for i in self.columns)
        return torch.stack(list(chosen), dim=1)


def without_sweeps(steps: Sequence[Step]) -> list[dict[str, Any]]:
    """The pipeline for one frame in memory, which must not be padded with copies of itself."""
    return [
        {**step, "pad_empty_sweeps": False} if "Sweeps" in _kind(step) else dict(step)
        for step in steps
    ]
