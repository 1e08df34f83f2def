"""The study's Figures 2 to 8, from this run. report.html and Allure show the same files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from lidar_gate.criteria.catalog import DISTANCES, REGIONS
from lidar_gate.criteria.study import DENSITY_EDGES, ERRORS
from lidar_gate.report import drawing
from lidar_gate.report.findings import short_name
from lidar_gate.report.summary import Summary, Values

Series = Mapping[str, Sequence[Sequence[Any]]]
"""By name, a value with its interval for each place along x."""

_MARKERS = "osD^v<>"


class Figure(NamedTuple):
    title: str
    caption: str
    svg: bytes
    criterion: str | None
    """The one whose failures it explains."""


class _Panel(NamedTuple):
    title: str
    ticks: Sequence[str]
    series: Series


def _draw(axes: Axes, panel: _Panel, as_lines: bool, labelled: bool) -> None:
    width = 0.8 / len(panel.series)
    for number, (name, figures) in enumerate(panel.series.items()):
        value, low, high = np.array([each[:3] for each in figures], dtype=float).T
        x = np.arange(len(value)) + (number - (len(panel.series) - 1) / 2) * width / (
            3 if as_lines else 1
        )
        colour, label = drawing.COLOURS[number % len(drawing.COLOURS)], name if labelled else None
        if as_lines:
            axes.plot(
                x, value, f"-{_MARKERS[number % len(_MARKERS)]}", color=colour, ms=4, label=label
            )
        else:
            axes.bar(x, value, width, color=colour, label=label)
        axes.vlines(x, low, high, color=colour if as_lines else "black", linewidth=0.9)
    axes.set_xticks(range(len(panel.ticks)), panel.ticks)
    axes.set_title(drawing.shortened(panel.title), fontsize=9)


def _chart(grid: Sequence[Sequence[_Panel]], y_label: str, as_lines: bool = False) -> bytes:
    """A row of panels for each model."""
    height_in = 2.3 * len(grid) + 0.5
    with drawing.figure(10, height_in, fitted=False) as drawn:
        every = drawn.subplots(len(grid), len(grid[0]), squeeze=False, sharey="col")
        for row, panels in enumerate(grid):
            for column, panel in enumerate(panels):
                _draw(every[row, column], panel, as_lines, labelled=row == column == 0)
            every[row, 0].set_ylabel(y_label)
        drawn.legend(loc="upper center", ncols=7, frameon=False)
        drawn.subplots_adjust(0.07, 0.3 / height_in, 0.99, 1 - 0.6 / height_in, hspace=0.35)
        return drawing.svg(drawn)


def _of_attacks(summary: Summary) -> Iterator[Figure]:
    values, study = Values(summary), summary["study"]

    def by_attack(model: str, title: str, series: Mapping[str, Callable[[str], Any]]) -> _Panel:
        ticks = [short_name(attack) for attack in study[model]]
        return _Panel(
            title, ticks, {name: list(map(of, study[model])) for name, of in series.items()}
        )

    def tested(names: Mapping[str, tuple[str, str]]) -> list[list[_Panel]]:
        def of(model: str, metric: str, name: str) -> Callable[[str], Any]:
            return lambda attack: values.of(model, attack, metric, name)

        return [[by_attack(m, m, {k: of(m, *test) for k, test in names.items()})] for m in study]

    def errors(model: str, name: str) -> _Panel:
        def of(view: int) -> Callable[[str], Any]:
            return lambda attack: study[model][attack]["errors"][name][view]

        return by_attack(model, f"{model}: {name}", {"clean": of(0), "attacked": of(1)})

    grid = tested(
        {"extra false detections": ("delta_fp", "all"), "extra misses": ("delta_fn", "all")}
    )
    caption = "Whether an attack invents objects or erases them."
    yield Figure(
        "Figure 3. False detections and misses",
        caption,
        _chart(grid, "per frame"),
        "classification",
    )
    grid = [[errors(model, name) for name in ERRORS] for model in study]
    caption = "The boxes of the objects that survive, before and after the attack."
    yield Figure("Figure 4. Box errors", caption, _chart(grid, "mean error"), "localization")
    edges = summary["run"]["criteria"]["distance_edges_m"]
    grid = tested({f"{n} (to {m:g} m)": ("asr", n) for n, m in zip(DISTANCES, edges, strict=True)})
    yield Figure(
        "Figure 5. ASR by distance",
        "From the sensor to the object's centre.",
        _chart(grid, "ASR"),
        "distance",
    )
    ticks = [f"{low}+" for low in DENSITY_EDGES]
    grid = [
        [_Panel(model, ticks, {short_name(a): s["asr_by_density"] for a, s in own.items()})]
        for model, own in study.items()
    ]
    caption = (
        "By the points in the box after the attack, as in the study. The tests use the clean count."
    )
    yield Figure(
        "Figure 6. ASR by point density", caption, _chart(grid, "ASR", as_lines=True), "density"
    )
    grid = tested({"all edits": ("asr", "all")} | {f"only {n} points": ("asr", n) for n in REGIONS})
    caption = "With only the edits inside the inner box kept, or only those in the rest of the box."
    yield Figure("Figure 7. Inner and outer points", caption, _chart(grid, "ASR"), "region")


def _inner_and_outer(example: Mapping[str, Any], scale: float) -> Figure:
    points, half_m = np.array(example["points"]), np.array(example["size_m"]) / 2
    inner = (np.abs(points) <= scale * half_m).all(axis=1)
    with drawing.figure(10, 2.6, fitted=False) as drawn:
        for axes, axis, view in zip(
            drawn.subplots(1, 2), (1, 2), ("above", "the side"), strict=True
        ):
            x_m, y_m = np.array([[1, 1, -1, -1, 1], [1, -1, -1, 1, 1]]) * half_m[[0, axis], None]
            for among, size, colour, name in (
                (inner, scale, drawing.BLUE, "inner"),
                (~inner, 1, drawing.ORANGE, "outer"),
            ):
                axes.plot(*points[among][:, [0, axis]].T, ".", ms=3, color=colour, label=name)
                axes.plot(size * x_m, size * y_m, color=colour, linewidth=1)
            axes.set(aspect="equal", title=f"from {view} (m)")
        drawn.legend(*axes.get_legend_handles_labels(), loc="right", frameon=False)
        caption = f"One object of this run. The inner box is its label, scaled by {scale:g}."
        return Figure("Figure 2. What inner and outer mean", caption, drawing.svg(drawn), None)


def figures(summary: Summary, example: Mapping[str, Any] | None) -> Iterator[Figure]:
    if not summary["study"]:
        return
    if example:
        yield _inner_and_outer(example, summary["run"]["criteria"]["inner_scale"])
    yield from _of_attacks(summary)
    ratios = summary["run"]["inner_to_outer"]
    series = {
        "mean over objects": list(ratios.values()),
        "an even split": [[1, 1, 1]] * len(ratios),
    }
    chart = _chart(
        [[_Panel("by the inner box's scale", list(ratios), series)]], "inner / outer points", True
    )
    yield Figure(
        "Figure 8. Sensitivity to the inner scale", "Where the points divide evenly.", chart, None
    )


def curve_figures(summary: Summary) -> Iterator[Figure]:
    by_attack: dict[str, dict[str, Any]] = {}
    for model, own in summary["curves"].items():
        for attack, curve in own.items():
            by_attack.setdefault(attack, {})[model] = curve
    for attack, curves in by_attack.items():
        first = next(iter(curves.values()))
        series = {drawing.shortened(model): curve["asr"] for model, curve in curves.items()}
        panel = _Panel(first["key"], [f"{each:g}" for each in first["budgets"]], series)
        caption = "The run's own budget is in the middle."
        yield Figure(f"{attack}: ASR by budget", caption, _chart([[panel]], "ASR", True), "curve")
