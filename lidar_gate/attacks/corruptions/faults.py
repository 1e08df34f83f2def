"""Faults of the sensor itself, and of its mounting."""

import math

import torch

from lidar_gate.attacks.corruptions.rays import BLIND_M, Rays
from lidar_gate.attacks.edits import Moved, Rescanned
from lidar_gate.attacks.quotas import count_by_owner, rank_in_owner


def motion_blur(rays: Rays, blur_m: float) -> Rescanned:
    cloud = rays.scene.cloud
    shaken = Moved(blur_m * rays.scene.normal(len(cloud), 3)).apply(cloud)
    return Rescanned(shaken, torch.zeros_like(rays.range_m, dtype=torch.bool))


def missing_beams(rays: Rays, share: float) -> Rescanned:
    beams = rays.beam.unique()
    dead = beams[rays.scene.uniform(len(beams)).argsort()[: math.ceil(share * len(beams))]]
    return rays.without(torch.isin(rays.beam, dead))


def crosstalk(rays: Rays, share: float) -> Rescanned:
    """Another LiDAR's pulse arrives before the true echo, at any moment alike."""
    chance, moment, strength = rays.scene.uniform(3, len(rays.range_m))
    range_m = BLIND_M + moment * (rays.range_m - BLIND_M)
    fooled = (chance < share) & (rays.range_m > BLIND_M)
    whole = rays.without(torch.zeros_like(fooled))
    return rays.cut_short(whole, fooled, range_m, strength * rays.bright_intensity)


def incomplete_echo(rays: Rays, share: float) -> Rescanned:
    """Dark paint and clothes: each object returns only its stronger echoes."""
    scene, owner = rays.scene, rays.scene.membership.owner
    # Speckle makes the power of an echo exponential about its mean.
    power = rays.power_per_m2 * scene.tensor(scene.rng.standard_exponential(len(owner)))
    points = count_by_owner(owner, len(scene.boxes))[owner]
    return rays.without((owner >= 0) & (rank_in_owner(-power, owner) + 0.5 < share * points))


def low_resolution(rays: Rays, one_beam_in: int) -> Rescanned:
    return rays.without(rays.beam % one_beam_in != 0)
