"""Changes to a cloud that should not change what a detector is sure of."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lidar_gate.attacks.objectives import best_scores_near
from lidar_gate.detectors.checked import CheckedDetector
from lidar_gate.detectors.protocol import Detections
from lidar_gate.errors import GateError
from lidar_gate.geometry.boxes import rotate_xy
from lidar_gate.runner import seeds
from lidar_gate.runner.plan import NO_ATTACK, Plan

CONFIDENT = 0.4
_EDGE_MARGIN_M = 1.0
_ROUNDING = 0.02


class Broken(NamedTuple):
    share: float
    among: int
    where: str = ""


class Subject:
    """A detector with a few frames. Each method gives the share of confident detections lost."""

    def __init__(
        self, plan: Plan, detector: CheckedDetector, clouds: Mapping[str, Tensor], is_random: bool
    ) -> None:
        self._is_random = is_random
        self._plan, self._detector, self._clouds = plan, detector, clouds
        self._clean = {name: self._predict([cloud])[0] for name, cloud in clouds.items()}

    def reordered(self, seed: int) -> Broken:
        return self._lost(lambda cloud: cloud[_shuffled(cloud, seed)])

    def duplicated(self, percent: int) -> Broken:
        def doubled(cloud: Tensor) -> Tensor:
            return torch.cat([cloud, cloud[_shuffled(cloud, 0)[: len(cloud) * percent // 100]]])

        return self._lost(doubled)

    def with_far_points(self, points: int, distance_m: int) -> Broken:
        """Half of them all around, and half above and below."""

        def widened(cloud: Tensor) -> Tensor:
            far = cloud[_shuffled(cloud, 0)[:points]]
            far[::2, :3] = distance_m * torch.nn.functional.normalize(far[::2, :3] + 1e-3, dim=1)
            far[1::4, 2], far[3::4, 2] = distance_m, -distance_m
            return torch.cat([far, cloud])

        return self._lost(widened)

    def moved(self, x_m: float = 0, y_m: float = 0, degrees: float = 0) -> Broken:
        def move(rows: Tensor) -> Tensor:
            xy_m = rotate_xy(rows[:, :2], rows.new_tensor(np.radians(degrees)))
            return torch.cat([xy_m + rows.new_tensor([x_m, y_m]), rows[:, 2:]], dim=1)

        return self._lost(move, move)

    def batched(self, before: int, after: int) -> Broken:
        """With other clouds around it. Here a detection is lost if its score changes at all."""
        names, outcomes = list(self._clouds), {}
        for number, name in enumerate(names):
            others = [self._clouds[names[number - 1]][n::2] for n in range(2)]
            batch = [*others[:before], self._clouds[name], *others[:after]]
            sure = self._confident(name)
            peaks = self._peaks(sure, self._predict(batch)[before])
            changed = (peaks - sure.scores).abs() > _ROUNDING
            # In another place of the batch, a randomised detector draws other numbers.
            lost = peaks <= self._plan.matching.score_threshold
            outcomes[name] = lost if self._is_random else changed
        return _share(outcomes)

    def tiny(self, points: int, all_alike: bool) -> Broken:
        """1 if the detector raises or gives a value that is not finite."""
        cloud = next(iter(self._clouds.values()))
        chosen = _shuffled(cloud, 0)[:points]
        try:
            self._predict([cloud[chosen[:1].expand_as(chosen) if all_alike else chosen]])
        except GateError as error:
            return Broken(1.0, 1, str(error))
        return Broken(0.0, 1)

    def _predict(self, clouds: Sequence[Tensor]) -> list[Detections]:
        seeds.seed_detector(self._plan.seed, NO_ATTACK, "")
        return self._detector.predict(clouds)

    def _confident(self, name: str) -> Detections:
        clean = self._clean[name]
        sure = clean.where(clean.scores > max(CONFIDENT, 2 * self._plan.matching.score_threshold))
        return sure._replace(scores=self._peaks(sure, clean))

    def _peaks(self, wanted: Detections, found: Detections) -> Tensor:
        return best_scores_near(found, wanted.boxes, wanted.labels, self._plan.matching.radius_m)

    def _lost(
        self, change: Callable[[Tensor], Tensor], move: Callable[[Tensor], Tensor] = lambda x: x
    ) -> Broken:
        outcomes = {}
        for name, cloud in self._clouds.items():
            sure = self._confident(name)
            sure = sure._replace(boxes=move(sure.boxes))
            if (range_m := getattr(self._detector.detector, "point_range_m", None)) is not None:
                low_m, high_m = cloud.new_tensor(range_m).view(2, 3)[:, :2]
                xy_m = sure.boxes[:, :2]
                sure = sure.where(
                    torch.minimum(xy_m - low_m, high_m - xy_m).amin(1) > _EDGE_MARGIN_M
                )
            peaks = self._peaks(sure, self._predict([change(cloud)])[0])
            outcomes[name] = peaks <= self._plan.matching.score_threshold
        return _share(outcomes)


def _shuffled(cloud: Tensor, seed: int) -> Tensor:
    return torch.as_tensor(np.random.default_rng(seed).permutation(len(cloud)), device=cloud.device)


def _share(lost: Mapping[str, Tensor]) -> Broken:
    worst, count = max(lost, key=lambda name: int(lost[name].sum())), sum(map(len, lost.values()))
    share = sum(int(each.sum()) for each in lost.values()) / count if count else np.nan
    return Broken(
        share, count, f"frame {worst} loses {int(lost[worst].sum())} of {len(lost[worst])}"
    )
