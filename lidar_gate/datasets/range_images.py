"""From one of Waymo's range images to points in the vehicle's frame."""

from dataclasses import dataclass

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.datasets.poses import transform


@dataclass(frozen=True)
class Laser:
    vehicle_from_laser: Array
    inclinations_rad: Array | None
    """From the lowest beam up. None where they are evenly spread over the span."""
    span_rad: tuple[float, float]


@dataclass(frozen=True)
class Motion:
    """Where the vehicle was as each pixel was taken, and at the frame's own time."""

    pixel_poses: Array
    """`(H, W, 6)`: roll, pitch, yaw, x, y, z in the world."""
    world_from_vehicle: Array


def to_points(image: Array, laser: Laser, motion: Motion | None) -> Array:
    """`image` is `(H, W, 4)`: range, intensity, elongation, and 1 inside a no-label zone."""
    height, width, _ = image.shape
    # As in mmdet3d, no-label zones go: whatever was found there would count as false.
    row, column = np.nonzero(~(image[..., 0] <= 0) & (image[..., 3] != 1))
    inclinations_rad = laser.inclinations_rad
    if inclinations_rad is None:
        low_rad, high_rad = laser.span_rad
        inclinations_rad = low_rad + (np.arange(height) + 0.5) / height * (high_rad - low_rad)
    # The top row comes first. Columns run clockwise from straight behind the vehicle.
    up_rad = inclinations_rad.reshape(height)[::-1]
    mount_yaw_rad = np.arctan2(laser.vehicle_from_laser[1, 0], laser.vehicle_from_laser[0, 0])
    around_rad = np.pi * (1 - (2 * np.arange(width) + 1) / width) - mount_yaw_rad

    pixels, level = image[row, column], np.cos(up_rad)[row]
    rays = [
        np.cos(around_rad)[column] * level,
        np.sin(around_rad)[column] * level,
        np.sin(up_rad)[row],
    ]
    xyz_m = transform(laser.vehicle_from_laser, np.column_stack(rays) * pixels[:, :1])
    if motion is not None and len(row):
        poses = motion.pixel_poses.reshape(height, width, 6)[row, column].T
        xyz = list(xyz_m.T)
        # Roll, then pitch, then yaw. Each turns the two other axes.
        for axis, (cos, sin) in enumerate(zip(np.cos(poses[:3]), np.sin(poses[:3]), strict=True)):
            a, b = (axis + 1) % 3, (axis + 2) % 3
            xyz[a], xyz[b] = cos * xyz[a] - sin * xyz[b], sin * xyz[a] + cos * xyz[b]
        xyz_m = transform(np.linalg.inv(motion.world_from_vehicle), (xyz + poses[3:]).T)
    return np.column_stack([xyz_m, pixels[:, 1:3]]).astype(np.float32)
