"""The points around a few lost objects, before and after the attack, for the reports' pictures."""

import numpy as np

from lidar_gate.arrays import Array

UNTOUCHED, TAKEN, PLACED = range(3)
"""A point is in both clouds, in the clean one alone, or in the attacked one alone."""

_OBJECTS = 6
_POINTS_OF_A_CLOUD = 400
_MARGIN_M = 1.0


def is_among(rows: Array, others: Array) -> Array:
    ours, theirs = (np.ascontiguousarray(x[:, :3]).view("V12")[:, 0] for x in (rows, others))
    return np.isin(ours, theirs)


def excerpts_of(clean: Array, attacked: Array, boxes: Array, lost: Array) -> Array:
    """Rows of the object's number, the point's kind, and its place from the object's centre."""
    by_distance = lost[np.hypot(*boxes[lost, :2].T).argsort()]
    places = np.linspace(0, len(lost) - 1, min(len(lost), _OBJECTS)).astype(int)
    rows = [np.zeros((0, 5))]
    # float16 counts exactly to 2,048.
    for number in filter(lambda number: number <= 2048, by_distance[places]):
        (x, y, _), reach_m = boxes[number, :3], np.hypot(*boxes[number, 3:5]) / 2 + _MARGIN_M
        before, after = (c[np.hypot(c[:, 0] - x, c[:, 1] - y) < reach_m] for c in (clean, attacked))
        stays = is_among(before, after)
        for kind, points in enumerate(
            [before[stays], before[~stays], after[~is_among(after, before)]]
        ):
            # Thinned alike, so that the share of edited points stays true.
            step = (
                1
                + max(len(points), len(before) * (len(after) <= len(before))) // _POINTS_OF_A_CLOUD
            )
            offsets_m = points[::step, :3] - boxes[number, :3]
            rows.append(np.column_stack([np.tile([number, kind], (len(offsets_m), 1)), offsets_m]))
    return np.concatenate(rows).astype(np.float16)
