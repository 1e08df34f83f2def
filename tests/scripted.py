"""A street in KITTI's layout, and detectors that fail on it in known ways.

Every frame holds the same seven objects. The first point of each is its marker, the only point
that its score has a gradient in, so a white-box attack moves exactly the markers.
"""

import math
import os
import resource
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from lidar_gate import Detections

CLASSES = ("Car", "Pedestrian", "Cyclist")
SIZES = {"Car": (4.0, 1.6, 1.6), "Pedestrian": (0.8, 0.6, 1.8), "Cyclist": (1.8, 0.6, 1.8)}
INNER, OUTER = 0.5, 0.9


class Thing(NamedTuple):
    name: str
    x: float
    y: float
    points: int
    marker_at: float
    score: float | None
    attacked: dict | None
    """What changes in its detection once its marker has moved. None loses it."""

    @property
    def box(self):
        return [self.x, self.y, 0.0, *SIZES[self.name], 0.0]


THINGS = [
    Thing("Car", 10, 3, 120, INNER, 0.9, {"score": 0.72, "forward": 0.3}),
    Thing("Car", 25, 6, 50, INNER, 0.7, None),
    Thing("Car", 40, -6, 10, OUTER, 0.6, None),
    Thing("Car", 30, -10, 99, INNER, 0.8, {"score": 0.6, "stretch": 0.8}),
    Thing("Pedestrian", 15, -4, 100, INNER, 0.5, {"name": "Cyclist"}),
    Thing("Pedestrian", 45, 8, 19, INNER, None, None),
    Thing("Cyclist", 20, 0, 20, OUTER, 0.7, {"score": 0.63, "turn": 0.2}),
]
FALSE_CAR = Thing("Car", 22, -13, 0, 0, 0.3, None)
FALSE_CAR_UNDER_ATTACK = Thing("Car", 22, 13, 0, 0, 0.95, None)
MARKERS = np.cumsum([0] + [thing.points for thing in THINGS[:-1]]).tolist()

CALIBRATION = """P2: 720 0 621 0 0 720 188 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0
"""


def clean_cloud(frame=0):
    """Its intensity tells the frame's number."""
    parts = []
    for thing in THINGS:
        half = np.array(SIZES[thing.name]) / 2
        local = np.random.default_rng(0).uniform(-0.7, 0.7, (thing.points, 3))
        local[0] = thing.marker_at, 0, 0
        parts.append(local * half + [thing.x, thing.y, 0])
    return np.pad(np.concatenate(parts), ((0, 0), (0, 1)), constant_values=frame / 100).astype("f4")


def write_dataset(root, frames):
    lines = []
    for thing in THINGS:
        length, width, height = SIZES[thing.name]
        place = f"{-thing.y} {height / 2} {thing.x} {-math.pi / 2}"
        lines.append(f"{thing.name} 0 0 0 100 100 200 200 {height} {width} {length} {place}\n")
    for folder in ("ImageSets", "training/calib", "training/label_2", "training/velodyne"):
        (root / folder).mkdir(parents=True)
    (root / "ImageSets/val.txt").write_text("".join(f"{n:06}\n" for n in range(frames)))
    for n in range(frames):
        (root / f"training/calib/{n:06}.txt").write_text(CALIBRATION)
        (root / f"training/label_2/{n:06}.txt").write_text("".join(lines))
        clean_cloud(n).tofile(root / f"training/velodyne/{n:06}.bin")
    return root


def options(factory, root, attack="perturbation"):
    model = f"{__file__}:{factory}"
    data = "--dataset", "kitti", "--data-root", root
    # These detectors know their points by their place in the list.
    return ["--model", model, *data, "--attack", attack, "-m", "not invariants"]


def _row(thing, name=None, score=None, forward=0.0, stretch=1.0, turn=0.0):
    x, y, z, length, width, height, _ = thing.box
    box = [x + forward, y, z, length * stretch, width, height, turn]
    return [*box, score or thing.score, CLASSES.index(name or thing.name)]


def _detections(rows):
    table = torch.tensor(rows).reshape(-1, 9)
    return Detections(table[:, :7], table[:, 7], table[:, 8].long())


class BlackBox:
    classes = CLASSES

    def __init__(self, checkpoint=None, device=None):
        self.markers = torch.from_numpy(clean_cloud()[MARKERS, :3])

    def predict(self, clouds):
        return [_detections(self.rows(cloud.cpu())) for cloud in clouds]

    def rows(self, cloud):
        moved = ((cloud[MARKERS, :3] - self.markers).norm(dim=1) > 1e-4).tolist()
        rows = [_row(FALSE_CAR)] + [_row(FALSE_CAR_UNDER_ATTACK)] * moved[1]
        for thing, is_moved in zip(THINGS, moved, strict=True):
            if thing.score and not (is_moved and thing.attacked is None):
                rows.append(_row(thing, **(thing.attacked if is_moved else {})))
        return rows


class Scripted(BlackBox):
    def candidates(self, clouds):
        seen = [number for number, thing in enumerate(THINGS) if thing.score]
        boxes, scores, labels = _detections([_row(THINGS[number]) for number in seen])
        lifts = [self.lift(cloud[MARKERS, 2][seen].cpu()) for cloud in clouds]
        return [Detections(boxes, scores + 0.01 * lift, labels) for lift in lifts]

    def lift(self, z_m):
        return z_m


class Detached(Scripted):
    def lift(self, z_m):
        return z_m.detach()


class NotFinite(Scripted):
    def lift(self, z_m):
        return z_m.square().sqrt()  # At z = 0 its gradient is 0 times infinity.


class BlindWhenFar(Scripted):
    def rows(self, cloud):
        return [row for row in super().rows(cloud) if row[0] < 35]


class Swapped(Scripted):
    """Gives mmdet3d 0.x boxes."""

    def rows(self, cloud):
        rows = super().rows(cloud)
        return [[*r[:3], r[4], r[3], r[5], -r[6] - math.pi / 2, *r[7:]] for r in rows]


class Renamed(Scripted):
    classes = ("CAR", "ped", "cyclist")


class Percent(Scripted):
    def rows(self, cloud):
        return [[*row[:7], 100 * row[7], row[8]] for row in super().rows(cloud)]


class CountsCleanCalls(Scripted):
    """Only a clean trial asks for velocities."""

    def predict_moving(self, clouds):
        with Path("clean.log").open("a") as log:
            log.write(f"{round(100 * float(clouds[0][0, 3]))}\n")
        return self.predict(clouds)


class GivesWay(BlackBox):
    """Each object is lost once its marker has sunk by its own depth."""

    DEPTHS_M = (0.01, 0.02, 0.03, 0.04, 0.08, 0.5)

    def candidates(self, clouds):
        seen = [number for number, thing in enumerate(THINGS) if thing.score]
        boxes, _, labels = _detections([_row(THINGS[number]) for number in seen])
        left = [1 + cloud[MARKERS, 2][seen] / torch.tensor(self.DEPTHS_M) for cloud in clouds]
        logits = [math.log(0.15 / 0.85) + 10 * (each / 4).tanh() for each in left]
        return [Detections(boxes, each.sigmoid(), labels) for each in logits]

    predict = candidates


class Sturdier(GivesWay):
    DEPTHS_M = (0.03, 0.04, 0.04, 0.04, 0.15, 0.045)


class Logged(Scripted):
    """Notes each gradient in calls.log, and on frame 3 does what the file `mishap` says."""

    def candidates(self, clouds):
        frame = round(100 * float(clouds[0].detach()[0, 3]))
        if clouds[0].requires_grad:
            with suppress(OSError), Path("calls.log").open("a") as log:
                log.write(f"{frame} {os.getpid()}\n")
            time.sleep(float(os.environ.get("PAUSE_S", 0)))
            mishap = Path("mishap").read_text() if frame == 3 and Path("mishap").exists() else None
            if mishap == "exit":
                os._exit(1)
            if mishap == "interrupt":
                raise KeyboardInterrupt
            if mishap == "hang":
                time.sleep(600)
            if mishap == "deaf":
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
                signal.signal(signal.SIGALRM, signal.SIG_IGN)
                time.sleep(600)
            if mishap == "full":
                resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
            if mishap == "raise":
                raise RuntimeError("out of luck")
        return super().candidates(clouds)

    def rows(self, cloud):
        """The environment stands for something that no fingerprint covers."""
        drift = float(os.environ.get("DRIFT_M", 0))
        return [[row[0] + drift, *row[1:]] for row in super().rows(cloud)]
