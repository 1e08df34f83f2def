"""`lidar-gate inspect`: what would be read, before any detector is loaded."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tabulate import tabulate

from lidar_gate.cli.sources import Sources, report_dir
from lidar_gate.criteria.catalog import DENSITIES, DISTANCES, CriteriaSettings
from lidar_gate.datasets.catalog import DatasetKind, choose_frames
from lidar_gate.datasets.frame import Sweeps
from lidar_gate.datasets.survey import NEAR_M, Survey, survey
from lidar_gate.errors import GateError
from lidar_gate.files import write_atomically
from lidar_gate.report.birds_eye import frames_picture

_PICTURE = "inspect.png"


def inspect(given: dict[str, Any], to_draw: Sequence[str] | None) -> None:
    sources = Sources(given)
    (name, kind), reader = sources.dataset(), sources.open_dataset()
    scenes = reader.scenes()
    if unknown := [each for each in to_draw or () if each not in scenes]:
        raise GateError(f"the split has no frame {unknown[0]}; its first is {next(iter(scenes))}")
    frames = choose_frames(scenes, sources.frame_count())
    reader.narrow({*frames, *(to_draw or ())})
    seen = survey(reader, frames)

    held, sizes = seen.holds_points[seen.expected], seen.cloud_sizes
    print(f"{name}, split {sources.options.split}, read from {reader.layout}")
    print(f"{len(frames):,} of {len(scenes):,} frames, in {len(set(frames.values())):,} scenes")
    print(f"points in a frame: {sizes.min():,} to {sizes.max():,}, median {np.median(sizes):,.0f}")
    print(f"points dropped as not finite: {seen.dropped_points:,}\n")
    print(_objects_table(seen, kind, sources.file.criteria))
    share = f" ({held.mean():.0%})" if len(held) else ""
    print(f"\n{held.sum():,} of {len(held):,} boxes within {NEAR_M} m hold points{share}")

    shown = {each: reader.read(each, Sweeps(0)) for each in to_draw or _telling_frames(seen)}
    path = report_dir(sources) / _PICTURE
    write_atomically(path, frames_picture(shown, kind.classes))
    print(f"picture of {', '.join(shown)}: {path}")
    seen.refuse_misalignment(kind.min_share_with_points)


def _objects_table(seen: Survey, kind: DatasetKind, settings: CriteriaSettings) -> str:
    distance_m, points = np.linalg.norm(seen.box[:, :3], axis=1), seen.counts["inside"]
    slices = {"objects": points >= 0}
    slices |= {name: settings.in_bin(name, distance_m, points) for name in DISTANCES + DENSITIES}
    slices["with points"] = points > 0
    groups = dict.fromkeys(kind.car, "car") | dict.fromkeys(kind.safety_critical, "safety_critical")
    rows = [
        [
            name,
            groups.get(name, ""),
            *(among[seen.label == label].sum() for among in slices.values()),
        ]
        for label, name in enumerate(kind.classes)
    ]
    return tabulate(rows, ["class", "group", *slices])


def _telling_frames(seen: Survey) -> list[str]:
    """The frame with the most boxes that hold points, and the one with the most that do not."""
    counts = (
        np.bincount(seen.frame[seen.expected & among], minlength=1)
        for among in (seen.holds_points, ~seen.holds_points)
    )
    return [seen.frame_ids[each.argmax()] for each in counts]
