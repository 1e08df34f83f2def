"""The costly validity checks, which run on a few fixed frames. Each gives counts of objects."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lidar_gate.arrays import Array
from lidar_gate.attacks.edits import Moved
from lidar_gate.attacks.objectives import logit, peak_scores, presence, presence_of_each
from lidar_gate.attacks.queries import Gradient
from lidar_gate.attacks.scene import Scene
from lidar_gate.datasets.survey import Survey
from lidar_gate.detectors.protocol import Detections
from lidar_gate.geometry.boxes import grown, locate_points
from lidar_gate.runner.driver import Driver

_FRAMES_PER_PROBE = 12
_MIN_FRAMES, _MAX_FRAMES = 2, 12
# Small enough that few points change voxel; and large enough to show through rounded input.
_NUDGES_M = (0.0003, 0.02)
_ROUNDING = 0.01
_FAR_OFF = 0.25

Counts = dict[str, list[int]]


def choose_probe_frames(seen: Survey, tested_labels: list[int]) -> tuple[str, ...]:
    """Those with the most objects to aim at, the richest first."""
    findable = seen.expected & seen.holds_points & np.isin(seen.label, tested_labels)
    objects = np.bincount(seen.frame[findable], minlength=len(seen.frame_ids))
    count = np.clip(len(objects) // _FRAMES_PER_PROBE, _MIN_FRAMES, _MAX_FRAMES)
    return tuple(seen.frame_ids[n] for n in (-objects).argsort(kind="stable")[:count])


def _among_targets(scene: Scene, *masks: Tensor) -> list[int]:
    return [int((mask & scene.targets).sum()) for mask in (*masks, scene.targets)]


def repeatable(driver: Driver, scene: Scene, reseed: Callable[[], None]) -> Counts:
    """The objects whose score changes when the same cloud comes again, after another."""
    peaks = []
    for cloud in (scene.cloud, Moved(torch.ones_like(scene.xyz_m)).apply(scene.cloud), scene.cloud):
        reseed()
        peaks.append(peak_scores(driver.predict([cloud])[0], scene))
    return {"repeatable": _among_targets(scene, (peaks[0] - peaks[2]).abs() > _ROUNDING)}


def reads_cloud(driver: Driver, scene: Scene, reseed: Callable[[], None]) -> Counts:
    """Of the objects that it finds, those that it loses once their points are taken far away."""
    reseed()
    clouds = scene.cloud, objects_far_away(scene)
    before, after = (peak_scores(f, scene) > scene.lost_below for f in driver.predict(clouds))
    return {"reads_cloud": [int((before & ~after).sum()), int(before.sum())]}


def direction(driver: Driver, scene: Scene, reseed: Callable[[], None]) -> Counts:
    """Per size of step, the objects that a step downhill leaves weaker than one uphill."""
    reseed()
    slope = driver.ask(Gradient(scene.cloud, partial(presence, scene=scene, objects=scene.targets)))
    uphill = torch.nn.functional.normalize(slope.gradient[:, :3].nan_to_num(), dim=1, eps=1e-20)

    def after(step_m: float) -> Tensor:
        reseed()
        return presence_of_each(driver.candidates(Moved(step_m * uphill).apply(scene.cloud)), scene)

    return {"direction": _among_targets(scene, *(after(-m) < after(m) for m in _NUDGES_M))}


def agreement(driver: Driver, scene: Scene, attacked: Tensor, threshold: float) -> Counts:
    """The objects on which `candidates` would mislead a search."""
    own, final = (
        [peak_scores(call(cloud), scene) for cloud in (scene.cloud, attacked)]
        for call in (driver.candidates, lambda cloud: driver.predict([cloud])[0])
    )
    far_off = (own[0] - final[0]).abs() > _FAR_OFF
    # A search leaves an object alone once it seems lost.
    seems_lost = [(a < scene.lost_below) & (b > threshold) for a, b in zip(own, final, strict=True)]
    return {"agreement": _among_targets(scene, far_off, seems_lost[0] | seems_lost[1])}


def odds_halved(scene: Scene, found: Detections) -> Array:
    before, after = (logit(peak_scores(each, scene).double()) for each in (scene.clean, found))
    return (before - after > np.log(2)).cpu().numpy()


def objects_far_away(scene: Scene) -> Tensor:
    near = locate_points(scene.xyz_m, grown(scene.boxes, 1.0)).owner >= 0
    return Moved(near[:, None] * scene.boxes.new_tensor([300, 0, 0])).apply(scene.cloud)
