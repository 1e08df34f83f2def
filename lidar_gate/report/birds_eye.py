"""Clouds and boxes, seen from above."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.axes import Axes

from lidar_gate.arrays import Array
from lidar_gate.datasets.frame import Frame
from lidar_gate.geometry.boxes import corner_offsets_xy
from lidar_gate.report import drawing
from lidar_gate.report.exhibits import Exhibit
from lidar_gate.runner.excerpts import PLACED, TAKEN, UNTOUCHED

EDITS = {
    "clean": (TAKEN, drawing.ORANGE, "to be moved or removed"),
    "attacked": (PLACED, drawing.VERMILION, "moved or added"),
}
_MAX_POINTS_DRAWN = 60_000
_MAX_REACH_M = 80


def outlines_xy(boxes: Array) -> Array:
    """`(boxes, 7, 2)`: from the centre to the middle of the front, and once around."""
    corners = corner_offsets_xy(torch.tensor(boxes[:, 3:5]), torch.tensor(boxes[:, 6])).numpy()
    front = (corners[:, :1] + corners[:, 3:]) / 2
    return boxes[:, None, :2] + np.concatenate([0 * front, front, corners, front], axis=1)


def draw_boxes(axes: Axes, boxes: Array, colour: str, label: str, dashed: bool = False) -> None:
    # One line with breaks, so that the legend has one entry.
    x, y = (
        np.pad(outlines_xy(boxes), ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
        .reshape(-1, 2)
        .T
    )
    axes.plot(x, y, "--" if dashed else "-", color=colour, linewidth=1.1, label=label)


def frames_picture(frames: Mapping[str, Frame], classes: Sequence[str]) -> bytes:
    with drawing.figure(8 * len(frames), 8) as drawn:
        for number, (frame_id, frame) in enumerate(frames.items(), start=1):
            axes = drawn.add_subplot(1, len(frames), number, aspect="equal")
            xy_m = frame.cloud[:: 1 + len(frame.cloud) // _MAX_POINTS_DRAWN, :2]
            xy_m = xy_m[np.abs(xy_m).max(axis=1) < _MAX_REACH_M]
            axes.plot(*xy_m.T, ".", color=drawing.GREY, markersize=0.8)
            for place, label in enumerate(np.unique(frame.labels)):
                rounds, colour = divmod(place, len(drawing.COLOURS))
                boxes = frame.boxes[frame.labels == label]
                draw_boxes(axes, boxes, drawing.COLOURS[colour], classes[label], dashed=rounds > 0)
            axes.plot(0, 0, "k+", label="origin")
            axes.set(title=f"frame {frame_id}", xlabel="x (m)", ylabel="y (m)")
            axes.legend(loc="upper right")
        return drawing.png(drawn)


def exhibit_picture(exhibit: Exhibit) -> bytes:
    points, box = np.array(exhibit["points"]), np.array(exhibit["box"])
    with drawing.figure(9, 3.9, fitted=False) as drawn:
        for axes, (view, edit) in zip(drawn.subplots(1, 2), EDITS.items(), strict=True):
            for kind, colour, name in ((UNTOUCHED, drawing.GREY, "untouched"), edit):
                if len(own := points[points[:, 0] == kind]):
                    axes.plot(
                        *own[:, 1:3].T,
                        ".",
                        color=colour,
                        ms=5 if len(own) < 40 else 2.5,
                        label=name,
                    )
            draw_boxes(axes, box[None], "black", "label", dashed=True)
            for found, legend in exhibit[view]:
                draw_boxes(axes, np.array([found]), drawing.BLUE, legend)
            reach_m = np.hypot(*box[3:5]) / 2 + 1.2
            limits = {f"{a}lim": (box[n] - reach_m, box[n] + reach_m) for n, a in enumerate("xy")}
            title = view.title() + ": no detection" * (not exhibit[view])
            axes.set(aspect="equal", title=f"{title}, from above (m)", **limits)
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=2, frameon=False)
        drawn.subplots_adjust(0.05, 0.24, 0.98, 0.93)
        return drawing.png(drawn)
