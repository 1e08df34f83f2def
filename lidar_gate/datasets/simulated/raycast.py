"""A spinning LiDAR, cast against ground and rounded boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lidar_gate.arrays import Array

MAX_RANGE_M = 70.0
# Like KITTI's labelled clouds, a scan covers what a forward camera sees.
HALF_VIEW_DEG = 42.0
_LOWEST_BEAM_DEG = -15.5


@dataclass(frozen=True)
class Sensor:
    elevations_deg: Array
    azimuth_step_deg: float
    height_m: float


HDL_64E = Sensor(np.r_[np.linspace(-24.33, -8.83, 32), np.linspace(-8.33, 2.0, 32)], 0.18, 1.73)
HDL_32E = Sensor(np.linspace(-30.67, 10.67, 32), 0.17, 1.84)


class Solid(NamedTuple):
    """The part of a box that lies inside a concentric ellipsoid."""

    x_m: float
    y_m: float
    z_m: float
    length_m: float
    width_m: float
    height_m: float
    yaw_rad: float = 0.0
    squareness: float = 1.74
    """The ellipsoid's size over the box's: 1 gives an ellipsoid, and √3 the whole box."""
    porosity: float = 0.0
    """The share of rays that pass through, as with glass, leaves and spokes."""
    roughness_m: float = 0.0
    dropout: float = 0.0
    """The share of hits that give no echo, as on dark paint."""
    reflectivity: float = 0.3


@dataclass(frozen=True)
class Ground:
    """z = level + slope · (x, y) + bend · x²."""

    level_m: float
    slope_x: float
    slope_y: float
    bend_per_m: float

    def z_m(self, x_m: float, y_m: float) -> float:
        return self.level_m + self.slope_x * x_m + self.slope_y * y_m + self.bend_per_m * x_m**2

    def range_m(self, rays: Array) -> Array:
        x, y, z = rays.T
        descent = self.slope_x * x + self.slope_y * y - z
        with np.errstate(invalid="ignore", divide="ignore"):
            root = np.sqrt(descent**2 - 4 * self.bend_per_m * x**2 * self.level_m)
            range_m = -2 * self.level_m / (descent + root)
        return np.where(range_m > 0, range_m, np.inf)


def scan(
    sensor: Sensor, ground: Ground, solids: Sequence[Solid], rng: np.random.Generator
) -> Array:
    """A float32 cloud of x, y, z and intensity (0 to 1), beam by beam."""
    beams_deg = sensor.elevations_deg[sensor.elevations_deg > _LOWEST_BEAM_DEG]
    elevations = np.radians(beams_deg + rng.normal(0, 0.04, len(beams_deg)) + rng.normal(0, 0.3))
    elevations.sort()
    azimuths = np.radians(np.arange(-HALF_VIEW_DEG, HALF_VIEW_DEG, sensor.azimuth_step_deg))
    # The lasers do not fire in one column.
    stagger = np.radians(sensor.azimuth_step_deg) * rng.uniform(-0.5, 0.5, (len(elevations), 1))
    around, up = azimuths + stagger, elevations[:, None]
    directions = np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)
    rays = np.stack(np.broadcast_arrays(*directions), axis=-1).reshape(-1, 3)

    table = np.array(solids).reshape(-1, len(Solid._fields))
    porosity, roughness_m, dropout, reflectivity = table[:, 8:].T
    solid, ray = _pairs_in_view(table, elevations, azimuths)
    hit_m = _entry_range_m(table, solid, rays[ray])
    stopped = np.isfinite(hit_m) & (rng.random(len(ray)) >= porosity[solid])
    solid, ray, hit_m = solid[stopped], ray[stopped], hit_m[stopped]
    hit_m += roughness_m[solid] * rng.standard_exponential(len(ray))

    range_m = ground.range_m(rays)
    # From asphalt to grass: a bump of a centimetre moves a grazing echo a long way.
    range_m *= 1 + rng.normal(0, 10 ** rng.uniform(-3.5, -2), len(rays))
    lost = np.clip((range_m - rng.uniform(20, 45)) / 30, rng.uniform(0, 0.1), 0.95)
    intensity = np.full(len(rays), 0.25)
    np.minimum.at(range_m, ray, hit_m)
    first = hit_m == range_m[ray]
    lost[ray[first]] = dropout[solid[first]]
    intensity[ray[first]] = reflectivity[solid[first]]

    echo = (range_m < MAX_RANGE_M) & (rng.random(len(rays)) >= lost)
    range_m = range_m[echo] + rng.normal(0, rng.uniform(0.01, 0.025), echo.sum())
    intensity = np.clip(intensity[echo] + rng.normal(0, 0.08, len(range_m)), 0, 1)
    return np.column_stack([rays[echo] * range_m[:, None], intensity]).astype(np.float32)


def _pairs_in_view(table: Array, elevations: Array, azimuths: Array) -> tuple[Array, Array]:
    """Each solid with the rays of its own window of the scan, so that most pairs are never cast."""
    x, y, z, length, width, height, yaw = table.T[:7]
    bearing, distance = np.arctan2(y, x), np.hypot(x, y)
    cos, sin = np.abs(np.cos(yaw - bearing)), np.abs(np.sin(yaw - bearing))
    half_depth, half_span = (cos * length + sin * width) / 2, (sin * length + cos * width) / 2
    near = np.maximum(distance - half_depth, 1e-3)
    far = np.hypot(distance + half_depth, half_span)
    spread = np.arctan2(half_span, distance - half_depth) + (azimuths[1] - azimuths[0])
    left, right = np.searchsorted(azimuths, [bearing - spread, bearing + spread])
    bottom, top = z - height / 2, z + height / 2
    low = np.searchsorted(elevations, np.arctan2(bottom, np.where(bottom < 0, near, far)))
    high = np.searchsorted(elevations, np.arctan2(top, np.where(top > 0, near, far)))

    columns = right - left
    sizes = columns * (high - low)
    solid = np.repeat(np.arange(len(table)), sizes)
    row, column = np.divmod(np.arange(len(solid)) - (sizes.cumsum() - sizes)[solid], columns[solid])
    return solid, (low[solid] + row) * len(azimuths) + left[solid] + column


def _entry_range_m(table: Array, solid: Array, rays: Array) -> Array:
    """Where each ray enters its solid, or infinity."""
    cos, sin, half = np.cos(table[:, 6]), np.sin(table[:, 6]), table[:, 3:6].T / 2

    def to_unit_cube(xyz: Array, index: Array | slice) -> Array:
        x, y, z = xyz.T
        turned = [cos[index] * x + sin[index] * y, cos[index] * y - sin[index] * x, z]
        return np.stack(turned) / half[:, index]

    origin = to_unit_cube(-table[:, :3], slice(None))[:, solid]
    step = to_unit_cube(rays, solid)
    with np.errstate(divide="ignore", invalid="ignore"):
        middle, reach = -origin / step, 1 / np.abs(step)
        speed = (step**2).sum(axis=0)
        closest = -(origin * step).sum(axis=0) / speed
        chord = np.sqrt(closest**2 - ((origin**2).sum(axis=0) - table[solid, 7] ** 2) / speed)
        enter = np.maximum((middle - reach).max(axis=0), closest - chord)
        leave = np.minimum((middle + reach).min(axis=0), closest + chord)
    return np.where((enter < leave) & (enter > 0), enter, np.inf)
