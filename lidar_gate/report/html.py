"""report.html: one file that needs nothing but a browser."""

import base64
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
from plotly.offline import get_plotlyjs

from lidar_gate.report import beyond, drawing, findings, published, study_tables
from lidar_gate.report.birds_eye import EDITS, outlines_xy
from lidar_gate.report.exhibits import Exhibit
from lidar_gate.report.pictures import Pictures
from lidar_gate.report.summary import DEMO_NOTE, Summary, Values
from lidar_gate.runner.excerpts import UNTOUCHED

_FINDINGS = 5
_IN_3D = 16

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("lidar_gate.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters["base64"] = lambda data: base64.b64encode(data).decode()


def render(summary: Summary, pictures: Pictures) -> str:
    worst, run = findings.worst_first(summary["results"]), summary["run"]
    lost = [each for row in worst[:_FINDINGS] for each in pictures.exhibits_for(row)[:1]]
    lost += sorted(pictures.exhibits, key=lambda each: -each["score"])
    lost = list({id(each): each for each in lost}.values())[:_IN_3D]
    return _TEMPLATES.get_template("report.html").render(
        summary=summary,
        run=run,
        values=Values(summary),
        findings=findings,
        worst=worst[:_FINDINGS],
        more=len(worst[_FINDINGS:]),
        pictures=pictures,
        demo_note=DEMO_NOTE,
        published_note=any(published.architecture(summary, m) for m in run["models"])
        and published.NOTE,
        tables=study_tables.tables(summary),
        beyond=list(beyond.tables(summary)),
        lost=lost,
        scenes=list(map(_scene, lost)),
        plotly=get_plotlyjs() if lost else "",
    )


def _scene(exhibit: Exhibit) -> dict[str, list[dict[str, Any]]]:
    """Plotly's traces. They hold none of the user's text, since Plotly reads markup."""
    points = np.array(exhibit["points"])

    def dots(kind: int, name: str, colour: str, size: float) -> dict[str, Any]:
        marker = {"color": colour, "size": size}
        return _trace(points[points[:, 0] == kind, 1:], name, mode="markers", marker=marker)

    def frame(box: Sequence[float], name: str, colour: str) -> dict[str, Any]:
        corners = outlines_xy(np.array([box]))[0, 2:6]
        order, level = (
            [0, 1, 2, 3, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 0],
            [0] * 5 + [1, 1] + [0, 1, 1] * 3,
        )
        z_m = box[2] + box[5] * (np.array(level) - 0.5)
        return _trace(
            np.column_stack([corners[order], z_m]),
            name,
            mode="lines",
            line={"color": colour, "width": 4},
        )

    shared = [
        dots(UNTOUCHED, "untouched", drawing.GREY, 2),
        frame(exhibit["box"], "label", "black"),
    ]
    return {
        view: [
            *shared,
            dots(kind, name, colour, 3),
            *(frame(box, legend, drawing.BLUE) for box, legend in exhibit[view]),
        ]
        for view, (kind, colour, name) in EDITS.items()
    }


def _trace(xyz_m: Any, name: str, **looks: Any) -> dict[str, Any]:
    axes = dict(zip("xyz", xyz_m.round(3).T.tolist(), strict=True))
    return {"type": "scatter3d", "name": name, **axes, **looks}
