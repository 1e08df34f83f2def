"""objects.csv: a row for each model, attack and labelled object."""

import csv
from typing import TextIO

import numpy as np

from lidar_gate.criteria import box_errors
from lidar_gate.criteria.objects import Matches
from lidar_gate.criteria.trials import Trials

_ERRORS = box_errors.translation_m, box_errors.scale, box_errors.yaw_rad
_COLUMNS = (
    *("model", "attack", "frame", "object", "class", "x_m", "y_m", "z_m", "distance_m"),
    *("points", "points_after", "eligible", "lost", "lost_at_random", "lost_inner", "lost_outer"),
    *(f"{v}_{n}" for v in ("clean", "attacked") for n in ("score", *(e.__name__ for e in _ERRORS))),
)


def as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.lstrip()[:1] in tuple("=+-@") or name[:1] in tuple("\t\r") else name


class ObjectsCsv:
    def __init__(self, file: TextIO) -> None:
        self._writer = csv.writer(file)
        self._writer.writerow(_COLUMNS)

    def add(self, model: str, attack: str, trials: Trials) -> None:
        def seen(view: str) -> Matches:
            return trials.matches(view if view in trials.each[0].found else "clean")

        objects, eligible = trials.objects, seen("clean").found
        numbers = [*objects.boxes[:, :3].T, trials.distance_m]
        for view in ("clean", "attacked"):
            matches = seen(view)
            numbers += [matches.score, *(error(objects.boxes, matches.box) for error in _ERRORS)]
        shown = [np.where(np.isnan(x), None, x.astype(float).round(4)) for x in numbers]
        columns = [
            np.array(list(map(as_text, trials.by_frame)), dtype=object)[objects.frame],
            objects.rank,
            np.array(list(map(as_text, trials.dataset.classes)), dtype=object)[objects.labels],
            *shown[:4],
            trials.points,
            objects.column([trial.points_after for trial in trials.each]),
            1 * eligible,
            *(
                1 * (eligible & ~seen(view).found)
                for view in ("attacked", "control", "inner", "outer")
            ),
            *shown[4:],
        ]
        self._writer.writerows((as_text(model), attack, *row) for row in zip(*columns, strict=True))
