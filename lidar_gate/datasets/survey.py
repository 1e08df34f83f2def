"""Reads every chosen frame once, and finds out whether the labels line up with the clouds."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch

from lidar_gate.arrays import Array
from lidar_gate.datasets.frame import Dataset, Frame, Sweeps
from lidar_gate.errors import GateError, named
from lidar_gate.geometry.boxes import footprint_radius_m, rotate_xy
from lidar_gate.geometry.neighbours import pairs_within

NEAR_M = 50
_MIN_BOXES = 5
_WELL_SEEN_POINTS = 20
_MAX_SPILL = 0.1
_MAX_GAIN = 1.2
_SCALES = ("0.5", "0.6", "0.7", "0.8", "0.9")
_COUNTS = ("inside", "body", "above", "below", "swapped", "mirrored", *_SCALES)


@dataclass(frozen=True)
class Survey:
    frame_ids: list[str]
    cloud_sizes: Array
    dropped_points: int
    frame_sums: dict[str, tuple[float, float, float]]
    """The number of points, and a sum each over cloud and labels, to tell other data by."""
    frame: Array
    """This and the rest are per object."""
    label: Array
    box: Array
    expected: Array
    """Whether it should hold a point: it is near, and its label does not say that it is hidden."""
    counts: Mapping[str, Array]

    @property
    def holds_points(self) -> Array:
        """Above its lowest quarter, since a box in the wrong place still holds some ground."""
        return self.counts["body"] > 0

    def inner_to_outer(self) -> dict[str, list[float | None]]:
        """By the inner box's scale: the mean ratio over objects, and its 95% interval."""
        figures: dict[str, list[float | None]] = {}
        for scale in _SCALES:
            inner, outer = self.counts[scale], self.counts["inside"] - self.counts[scale]
            ratios, figures[scale] = inner[outer > 0] / outer[outer > 0], [None] * 3
            if len(ratios):
                half = 1.96 * ratios.std() / len(ratios) ** 0.5
                figures[scale] = (ratios.mean() + half * np.array([0, -1, 1])).round(4).tolist()
        return figures

    def refuse_misalignment(self, min_share_with_points: float) -> None:
        if reason := self._misalignment(min_share_with_points):
            raise GateError(
                f"the labels do not line up with the clouds: {reason} See `lidar-gate inspect`."
            )

    def _misalignment(self, min_share_with_points: float) -> str | None:
        inside, body = self.counts["inside"], self.counts["body"]
        for side, advice in (("above", "too low"), ("below", "too high")):
            seen = inside + self.counts[side]
            if (spill := _median_ratio(self.counts[side], seen, seen)) > _MAX_SPILL:
                return (
                    f"the boxes lie {advice}: {spill:.0%} of a typical object's points are just "
                    f"{side} its box. Is z the box's bottom or its centre (box_z in [dataset])?"
                )
        held = self.holds_points[self.expected]
        if len(held) >= _MIN_BOXES and held.mean() < min_share_with_points:
            return (
                f"only {held.sum()} of the {len(held)} boxes within {NEAR_M} m hold a point. Are "
                "they the labels of these clouds, in the same axes, and in metres?"
            )
        long = np.abs(np.log(self.box[:, 3] / self.box[:, 4])) > np.log(1.5)
        oblique = long & (np.abs(np.sin(2 * self.box[:, 6])) > 0.5)
        for name, among, mistake in (
            ("swapped", long, "length and width are swapped, or yaw is a quarter turn off"),
            ("mirrored", oblique, "yaw turns the other way"),
        ):
            seen = np.maximum(body, self.counts[name]) * among
            if (gain := _median_ratio(self.counts[name], body, seen)) > _MAX_GAIN:
                return f"it seems that {mistake}: the boxes would hold {gain:.1f} times the points."
        return None


def _median_ratio(counts: Array, others: Array, seen: Array) -> float:
    enough = seen >= _WELL_SEEN_POINTS
    ratios = counts[enough] / np.maximum(others[enough], 1)
    return float(np.median(ratios)) if len(ratios) >= _MIN_BOXES else 0.0


def _count_points(frame: Frame) -> Array:
    xyz_m, boxes = torch.from_numpy(frame.cloud[:, :3]), torch.from_numpy(frame.boxes)
    point, box = pairs_within(xyz_m[:, :2], boxes[:, :2], footprint_radius_m(boxes) + 0.01)
    offset_m, boxes = xyz_m[point] - boxes[box, :3], boxes[box]

    def in_footprint(yaw_rad: torch.Tensor) -> torch.Tensor:
        return (rotate_xy(offset_m[:, :2], -yaw_rad).abs() <= boxes[:, 3:5] / 2).all(dim=1)

    def at_height(low: float, high: float) -> torch.Tensor:
        return (offset_m[:, 2] >= low * boxes[:, 5]) & (offset_m[:, 2] <= high * boxes[:, 5])

    own, body = in_footprint(boxes[:, 6]), at_height(-0.25, 0.5)
    masks = {
        "inside": own & at_height(-0.5, 0.5),
        "body": own & body,
        "above": own & at_height(0.55, 1),
        "below": own & at_height(-1, -0.65),
        "swapped": in_footprint(boxes[:, 6] + torch.pi / 2) & body,
        "mirrored": in_footprint(-boxes[:, 6]) & body,
    }
    local_m = torch.cat([rotate_xy(offset_m[:, :2], -boxes[:, 6]), offset_m[:, 2:]], dim=1)
    scale = (2 * local_m.abs() / boxes[:, 3:6]).amax(dim=1)
    masks |= {each: scale <= float(each) for each in _SCALES}
    return np.column_stack([box[masks[n]].bincount(minlength=len(frame.boxes)) for n in _COUNTS])


def survey(dataset: Dataset, scenes: Mapping[str, str]) -> Survey:
    def look(frame_id: str) -> tuple[Array, ...]:
        # Key frames only: reading every sweep too would hold up a long run for minutes.
        with named(f"frame {frame_id}", "cannot be read"):
            frame = dataset.read(frame_id, Sweeps(0))
        expected = (np.hypot(*frame.boxes.T[:2]) < NEAR_M) & frame.extras.get("has_returns", True)
        of_cloud = np.abs(frame.cloud[:, :4]).sum(dtype=float) / max(1, len(frame.cloud))
        rows = np.column_stack(
            [np.abs(frame.boxes[:, :6]), np.cos(frame.boxes[:, 6] + 1), frame.labels]
        )
        # By rank, since a baseline knows an object by its place in the list.
        of_labels = rows.sum(axis=1) @ (1 + np.arange(len(rows)) % 3)
        facts = np.array([[frame.dropped_points, len(frame.cloud), of_cloud, of_labels]])
        has_cloud = len(frame.cloud) > 0
        return facts, frame.labels, frame.boxes, expected & has_cloud, _count_points(frame)

    # A scene's frames stay with one thread, since some layouts are quick only in order.
    runs = [list(ids) for _, ids in groupby(scenes, key=scenes.__getitem__)]
    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        seen = [each for run in pool.map(lambda ids: list(map(look, ids)), runs) for each in run]
    finally:
        pool.shutdown(cancel_futures=True)
    facts, label, box, expected, counts = map(np.concatenate, zip(*seen, strict=True))
    frame = np.repeat(np.arange(len(seen)), [len(each[1]) for each in seen])
    sizes, dropped = facts[:, 1].astype(int), int(facts[:, 0].sum())
    sums = {
        name: tuple(row) for name, row in zip(scenes, facts[:, 1:].round(5).tolist(), strict=True)
    }
    by_name = dict(zip(_COUNTS, counts.T, strict=True))
    return Survey(list(scenes), sizes, dropped, sums, frame, label, box, expected, by_name)
