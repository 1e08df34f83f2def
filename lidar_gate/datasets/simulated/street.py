"""The layout of one scene: a road, who is on it, and what stands beside it."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from lidar_gate.datasets.simulated import shapes
from lidar_gate.datasets.simulated.raycast import HALF_VIEW_DEG, Ground, Sensor, Solid
from lidar_gate.datasets.simulated.shapes import Shape

ROAD_USERS: dict[str, Callable[[Generator], Shape]] = {
    "Car": shapes.car,
    "Pedestrian": shapes.pedestrian,
    "Cyclist": shapes.cyclist,
}
_LABELLED_RANGE_M = (4.5, 49.5)


class Street:
    def __init__(self, sensor: Sensor, rng: Generator) -> None:
        self.ground = Ground(
            level_m=-sensor.height_m + rng.normal(0, 0.05),
            slope_x=rng.normal(0, 0.009),
            slope_y=rng.normal(0, 0.015),
            bend_per_m=rng.normal(0, 1.2e-4),
        )
        self.solids: list[Solid] = []
        self.boxes: list[tuple[float, ...]] = []
        self.labels: list[int] = []
        self._rng = rng
        self._heading_rad = rng.normal(0, 0.08) if rng.random() < 0.7 else rng.uniform(-0.7, 0.7)
        self._kerbs_m = (-rng.uniform(2.5, 10), rng.uniform(3, 14))
        # x, y, half length, half width, yaw. The first is the sensor's own vehicle.
        self._footprints = [(0.0, 0.0, 3.0, 1.3, 0.0)]

        for kerb_m in self._kerbs_m:
            self._pavement(kerb_m)
            if rng.random() < 0.45:
                self._parked_row(kerb_m)
        for label, count in enumerate(rng.integers((3, 2, 2), (9, 7, 5))):
            for _ in range(count):
                self._road_user(label)
        for kerb_m in self._kerbs_m:
            self._roadside(kerb_m)
        makers = list(shapes.CLUTTER)
        for kind in rng.choice(len(makers), rng.integers(25, 100), p=list(shapes.CLUTTER.values())):
            self._clutter(makers[kind](rng))

    def _road_xy_m(self, along_m: float, across_m: float) -> tuple[float, float]:
        return _turn(along_m, across_m, self._heading_rad)

    def _anywhere_xy_m(self, near_m: float, far_m: float) -> tuple[float, float]:
        bearing_rad = math.radians(self._rng.uniform(-HALF_VIEW_DEG, HALF_VIEW_DEG))
        return _turn(self._rng.uniform(near_m, far_m), 0, bearing_rad)

    def _yaw_rad(self, share_along_road: float) -> float:
        rng = self._rng
        if rng.random() < share_along_road:
            return self._heading_rad + math.pi * rng.integers(2) + rng.normal(0, 0.06)
        return rng.uniform(-math.pi, math.pi)

    def _pavement(self, kerb_m: float) -> None:
        width_m, height_m = self._rng.uniform(1.5, 4), self._rng.uniform(0.02, 0.15)
        for along_m in range(6, 46, 8):
            x, y = self._road_xy_m(along_m, kerb_m + math.copysign(width_m / 2, kerb_m))
            z = self.ground.z_m(x, y)
            self.solids.append(Solid(x, y, z, 8, width_m, 2 * height_m, self._heading_rad))

    def _parked_row(self, kerb_m: float) -> None:
        rng = self._rng
        nose_in = rng.random() < 0.25
        across_m = kerb_m + math.copysign(1.5 if nose_in else -0.6, kerb_m)
        along_m = rng.uniform(3, 30)
        for _ in range(rng.integers(2, 7)):
            xy_m = self._road_xy_m(along_m, across_m + rng.normal(0, 0.15))
            self._place(shapes.car(rng), xy_m, self._yaw_rad(1) + nose_in * math.pi / 2, label=0)
            along_m += rng.uniform(2.3, 4) if nose_in else rng.uniform(4.8, 8)

    def _road_user(self, label: int) -> None:
        rng = self._rng
        shape = list(ROAD_USERS.values())[label](rng)
        if rng.random() < 0.6:
            right_m, left_m = self._kerbs_m
            xy_m = self._road_xy_m(rng.uniform(5, 50), rng.uniform(right_m - 2, left_m + 2))
        else:
            xy_m = self._anywhere_xy_m(*_LABELLED_RANGE_M)
        self._place(shape, xy_m, self._yaw_rad(0.5), label)

    def _roadside(self, kerb_m: float) -> None:
        rng = self._rng
        along_m, setback_m = rng.uniform(0, 10), rng.uniform(1, 8)
        while along_m < 60:
            length_m = rng.uniform(2, 16)
            across_m = kerb_m + math.copysign(setback_m + rng.exponential(1.5), kerb_m)
            if rng.random() < 0.6:
                xy_m = self._road_xy_m(along_m + length_m / 2, across_m)
                self._place(shapes.roadside(rng, length_m), xy_m, self._heading_rad)
            along_m += length_m + rng.exponential(1.5)

    def _clutter(self, shape: Shape) -> None:
        xy_m = self._anywhere_xy_m(6, 58)
        across_m = _turn(*xy_m, -self._heading_rad)[1]
        on_road = self._kerbs_m[0] < across_m < self._kerbs_m[1]
        if not on_road or self._rng.random() < 0.1:
            self._place(shape, xy_m, self._yaw_rad(0.5))

    def _place(
        self, shape: Shape, xy_m: tuple[float, float], yaw_rad: float, label: int | None = None
    ) -> None:
        """Stand the shape on the ground, unless the spot is taken or could not be labelled."""
        (x, y), (length, width, height) = xy_m, shape.size_m
        footprint = (x, y, length / 2 + 0.1, width / 2 + 0.1, yaw_rad)
        if self._is_taken(footprint):
            return
        z = self.ground.z_m(x, y)
        if label is not None:
            in_range = _LABELLED_RANGE_M[0] < math.hypot(x, y) < _LABELLED_RANGE_M[1]
            if not in_range or abs(math.degrees(math.atan2(y, x))) > HALF_VIEW_DEG + 2:
                return
            self.boxes.append((x, y, z + height / 2, length, width, height, yaw_rad))
            self.labels.append(label)
        self._footprints.append(footprint)
        for solid in shape.solids:
            dx, dy = _turn(solid.x_m, solid.y_m, yaw_rad)
            self.solids.append(
                solid._replace(x_m=x + dx, y_m=y + dy, z_m=z + solid.z_m, yaw_rad=yaw_rad)
            )

    def _is_taken(self, footprint: tuple[float, ...]) -> bool:
        """The separating-axis test against everything placed so far."""
        x, y, half_length, half_width, yaw = footprint
        xs, ys, half_lengths, half_widths, yaws = np.array(self._footprints).T
        offset = (xs - x) + 1j * (ys - y)
        ours, theirs = offset * np.exp(-1j * yaw), offset * np.exp(-1j * yaws)
        cos, sin = np.abs(np.cos(yaws - yaw)), np.abs(np.sin(yaws - yaw))
        apart = (
            (np.abs(ours.real) > half_length + cos * half_lengths + sin * half_widths)
            | (np.abs(ours.imag) > half_width + sin * half_lengths + cos * half_widths)
            | (np.abs(theirs.real) > half_lengths + cos * half_length + sin * half_width)
            | (np.abs(theirs.imag) > half_widths + sin * half_length + cos * half_width)
        )
        return not apart.all()


def _turn(x: float, y: float, angle_rad: float) -> tuple[float, float]:
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    return cos * x - sin * y, sin * x + cos * y
