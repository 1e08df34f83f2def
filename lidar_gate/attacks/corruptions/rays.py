"""A cloud as the rays that made it, and how strong each one's echo was."""

from functools import cached_property

import torch
from torch import Tensor

from lidar_gate.attacks.edits import Rescanned
from lidar_gate.attacks.scene import Scene

# Powers are reflectivity over range squared. The weakest echo is a bright target's at 120 m.
BRIGHT, _DARK = 0.9, 0.1
NOISE_FLOOR_PER_M2 = BRIGHT / 120**2
BLIND_M = 1.5


class Rays:
    def __init__(self, scene: Scene) -> None:
        self.scene, self.intensity = scene, scene.cloud[:, 3]
        self._origin_m = scene.cloud.new_tensor(scene.sensor.origin_m)
        self.offset_m = scene.xyz_m - self._origin_m
        self.range_m = self.offset_m.norm(dim=1).clamp(min=1e-3)

    @cached_property
    def bright_intensity(self) -> Tensor:
        """Datasets have their own scales, so the frame's 99th percentile stands for `BRIGHT`."""
        return self.intensity.kthvalue(1 + (len(self.intensity) - 1) * 99 // 100).values

    @cached_property
    def reflectivity(self) -> Tensor:
        return (BRIGHT * self.intensity / self.bright_intensity.clamp(min=1e-9)).clamp(
            _DARK, BRIGHT
        )

    @cached_property
    def power_per_m2(self) -> Tensor:
        """Every point was seen in clear air, so its echo lay above the floor by some margin."""
        margin = 1 + self.scene.tensor(self.scene.rng.standard_exponential(len(self.range_m)))
        return torch.maximum(self.reflectivity / self.range_m**2, NOISE_FLOOR_PER_M2 * margin)

    @cached_property
    def beam(self) -> Tensor:
        """Clouds do not say which laser saw a point, so a band of elevation stands for each."""
        elevation_deg = (self.offset_m[:, 2] / self.range_m).clamp(-1, 1).asin().rad2deg()
        return ((elevation_deg + 90) / self.scene.sensor.beam_spacing_deg).long().clamp(min=0)

    def without(self, lost: Tensor) -> Rescanned:
        return Rescanned(self.scene.cloud, lost)

    def dimmed(self, factor: Tensor) -> Rescanned:
        points = self.scene.cloud.clone()
        points[:, 3] *= factor
        return Rescanned(points, factor * self.power_per_m2 < NOISE_FLOOR_PER_M2)

    def cut_short(
        self, edit: Rescanned, which: Tensor, range_m: Tensor, intensity: Tensor
    ) -> Rescanned:
        """Some rays end early, on something else than their target."""
        xyz_m = self._origin_m + self.offset_m * (range_m / self.range_m)[:, None]
        echoes = torch.cat([xyz_m, intensity[:, None], edit.points[:, 4:]], dim=1)
        return Rescanned(torch.where(which[:, None], echoes, edit.points), edit.lost & ~which)
