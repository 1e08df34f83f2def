"""A detector behind input defences. Gradients pass through them, so that attacks do too."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from lidar_gate.detectors.defences import Defence
from lidar_gate.detectors.protocol import Detections, Detector, predict_moving_of
from lidar_gate.geometry.neighbours import Neighbours

_NEIGHBOURS = 4
# Not `reach_m`: what a defence does to one point may depend on all the others.
_PASSED_ON = (
    *("feature_module", "sweeps", "drops_close_points", "pads_sweeps"),
    *("point_range_m", "config_text", "self_check"),
)


def _outlier_removal(cloud: Tensor, deviations: float) -> Tensor:
    """Drops the points that lie unusually far from their neighbours, for their range."""
    xyz_m = cloud.detach()[:, :3]
    if len(cloud) <= _NEIGHBOURS:
        return cloud
    # A LiDAR's points spread with range, so gaps in metres would drop every far object.
    gaps = Neighbours(xyz_m).mean_gaps_m(_NEIGHBOURS) / xyz_m.norm(dim=1).clamp(min=1)
    return cloud[gaps <= gaps.mean() + deviations * gaps.std()]


def _subsampling(cloud: Tensor, share: float) -> Tensor:
    return cloud[torch.rand_like(cloud[:, 0]) < share]


def _quantisation(cloud: Tensor, step_m: float) -> Tensor:
    xyz_m = cloud[:, :3]
    # Rounding has no slope of its own, which would only hide the detector's.
    rounded_m = (xyz_m.detach() / step_m).round() * step_m + (xyz_m - xyz_m.detach())
    return torch.cat([rounded_m, cloud[:, 3:]], dim=1)


def _noise(cloud: Tensor, sigma_m: float) -> Tensor:
    return torch.cat([cloud[:, :3] + sigma_m * torch.randn_like(cloud[:, :3]), cloud[:, 3:]], dim=1)


_FUNCTIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "outlier_removal": _outlier_removal,
    "subsampling": _subsampling,
    "quantisation": _quantisation,
    "noise": _noise,
}


class Defended:
    def __init__(self, detector: Detector, defences: Iterable[Defence | str]) -> None:
        """`defences` apply in their order, and are written as for `--defence`."""
        self.detector: Any = detector
        self.classes = detector.classes
        self.defences = [Defence.parse(d) if isinstance(d, str) else d for d in defences]
        vars(self).update({n: getattr(detector, n) for n in _PASSED_ON if hasattr(detector, n)})
        if hasattr(detector, "candidates"):
            self.candidates = self._candidates

    def defend(self, cloud: Tensor) -> Tensor:
        for name, value in self.defences:
            cloud = _FUNCTIONS[name](cloud, value)
        return cloud

    def predict(self, clouds: Sequence[Tensor]) -> list[Detections]:
        return self.detector.predict(list(map(self.defend, clouds)))

    def predict_moving(self, clouds: Sequence[Tensor]) -> list[Detections]:
        return predict_moving_of(self.detector)(list(map(self.defend, clouds)))

    def _candidates(self, clouds: Sequence[Tensor]) -> list[Detections]:
        return self.detector.candidates(list(map(self.defend, clouds)))
