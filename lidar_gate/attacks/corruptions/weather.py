"""Fog, snow and wet ground. docs/corruptions.md has the models, and how these differ."""

import math
from functools import cache

import torch
from torch import Tensor

from lidar_gate.attacks.corruptions.rays import BLIND_M, BRIGHT, NOISE_FLOOR_PER_M2, Rays
from lidar_gate.attacks.edits import Rescanned

_LIGHT_M_PER_S = 299_792_458.0
_HALF_POWER_WIDTH_S = 20e-9
_TARGET_BACKSCATTER_PER_SR = 1e-6 / math.pi
# The receiver's view begins to overlap the beam, and then holds all of it.
_OVERLAP_M = (0.9, 1.0)

_DIVERGENCE_RAD = 3e-3
# A flake has a tenth of water's density, so it is this much wider than its drop.
_FLAKE_OVER_DROP = 10 ** (1 / 3)
_FARTHEST_FLAKE_M, _SHELLS = 25.0, 48

_WATER_INDEX = 1.33
_TREAD_MM = 1.2
_GROUND_CELL_M, _GROUND_WITHIN_M = 2.0, 0.2


def fog(rays: Rays, visibility_m: float) -> Rescanned:
    extinction_per_m = math.log(20) / visibility_m
    through = (-2 * extinction_per_m * rays.range_m).exp()
    peak_m, peak_s_per_m2 = _fog_echo(extinction_per_m)
    backscatter = 0.046 / visibility_m / _TARGET_BACKSCATTER_PER_SR
    from_fog = rays.range_m**2 * backscatter * peak_s_per_m2
    # Spread over an octave each way, since real fog does not draw a circle.
    range_m = peak_m * 2 ** (2 * rays.scene.uniform(len(through)) - 1)
    hidden = (from_fog > through) & (range_m < rays.range_m)
    intensity = rays.intensity * from_fog.clamp(max=1)
    return rays.cut_short(rays.dimmed(through), hidden, range_m, intensity)


@cache
def _fog_echo(extinction_per_m: float) -> tuple[float, float]:
    """Where the pulse's convolution with the fog peaks, and how high."""
    grid = torch.linspace(0, 1, 200, dtype=torch.float64, device="cpu")
    time_s, range_m = 2 * _HALF_POWER_WIDTH_S * grid, 10 * grid
    depth_m = (range_m[:, None] - _LIGHT_M_PER_S * time_s / 2).clamp(min=_OVERLAP_M[0])
    overlap = ((depth_m - _OVERLAP_M[0]) / (_OVERLAP_M[1] - _OVERLAP_M[0])).clamp(max=1)
    response = overlap * (-2 * extinction_per_m * depth_m).exp() / depth_m**2
    echo = torch.trapezoid((math.pi * grid).sin() ** 2 * response, time_s)
    return float(range_m[echo.argmax()]), float(echo.max())


def snow(rays: Rays, snow_mm_per_h: float) -> Rescanned:
    # Gunn and Marshall's sizes are exponential: this many flakes, of this mean width.
    drop_mm = snow_mm_per_h**0.48 / 2.55
    flakes_per_m3, flake_m = 3800 * snow_mm_per_h**-0.87 * drop_mm, _FLAKE_OVER_DROP * drop_mm / 1e3
    # A flake takes twice its cross-section out of the beam.
    extinction_per_m = math.pi * flakes_per_m3 * flake_m**2
    through = (-2 * extinction_per_m * rays.range_m).exp()
    to_beat_per_m2 = (through * rays.power_per_m2).clamp(min=NOISE_FLOOR_PER_M2)

    # Outwards, each ray meets flakes that outshine its target as a Poisson process.
    luck = rays.scene.tensor(rays.scene.rng.standard_exponential(len(through)))
    step_m, range_m = (_FARTHEST_FLAKE_M - BLIND_M) / _SHELLS, torch.full_like(luck, torch.inf)
    for shell in range(_SHELLS):
        middle_m = BLIND_M + (shell + 0.5) * step_m
        beam_m = _DIVERGENCE_RAD * middle_m
        covered = (
            to_beat_per_m2 * middle_m**2 / (BRIGHT * math.exp(-2 * extinction_per_m * middle_m))
        )
        wide_enough = (-beam_m * covered.sqrt() / flake_m).exp() * (covered <= 1)
        expected = flakes_per_m3 * math.pi / 4 * beam_m**2 * step_m * wide_enough
        here_m = middle_m + step_m * (luck / expected - 0.5)
        range_m = torch.where((luck >= 0) & (luck < expected), here_m, range_m)
        luck = luck - expected
    hidden = range_m < rays.range_m
    range_m = range_m.minimum(rays.range_m)
    intensity = rays.bright_intensity * (to_beat_per_m2 * range_m**2 / BRIGHT).clamp(max=1)
    return rays.cut_short(rays.dimmed(through), hidden, range_m, intensity)


def wet_ground(rays: Rays, water_mm: float) -> Rescanned:
    slope_x, slope_y, level_m = _ground_plane(rays.scene.xyz_m).unbind()
    normal = torch.stack([-slope_x, -slope_y, torch.ones_like(level_m)])
    on_ground = (rays.scene.xyz_m @ normal - level_m).abs() < _GROUND_WITHIN_M
    cos_air = ((rays.offset_m @ normal).abs() / (normal.norm() * rays.range_m)).clamp(1e-6, 1)
    cos_water = (1 - (1 - cos_air**2) / _WATER_INDEX**2).sqrt()
    # Fresnel's reflectance for each polarisation. It is the same on the way in and out.
    mirrored = torch.stack(
        [
            ((a - _WATER_INDEX * b) / (a + _WATER_INDEX * b)) ** 2
            for a, b in ((cos_air, cos_water), (cos_water, cos_air))
        ]
    )
    # The sum over any number of bounces between the road and the water's surface.
    returned = ((1 - mirrored) ** 2 / (1 - rays.reflectivity * mirrored)).mean(dim=0)
    wet = water_mm / _TREAD_MM * (on_ground & (rays.scene.membership.owner < 0))
    return rays.dimmed(1 - wet * (1 - returned))


def _ground_plane(xyz_m: Tensor) -> Tensor:
    """z = a·x + b·y + c through the lowest point of each cell, with ever less room for outliers."""
    column, row = (xyz_m[:, :2] / _GROUND_CELL_M).floor().long().unbind(1)
    cell = ((column << 32) + row).unique(return_inverse=True)[1]
    z_m = xyz_m[:, 2]
    lowest_m = xyz_m[z_m == z_m.scatter_reduce(0, cell, z_m, "amin", include_self=False)[cell]]
    terms, z_m = torch.nn.functional.pad(lowest_m[:, :2], (0, 1), value=1), lowest_m[:, 2]
    plane = torch.nn.functional.pad(z_m.quantile(0.3)[None], (2, 0))
    for within_m in (1.0, 0.5, 0.3, _GROUND_WITHIN_M):
        off_m = z_m - terms @ plane
        near = off_m.abs() < within_m
        plane = plane + torch.linalg.pinv(terms[near]) @ off_m[near]
    return plane
