"""Road users and street furniture. Each stands at the origin on z = 0 and faces +x."""

from collections.abc import Callable
from typing import NamedTuple

from numpy.random import Generator

from lidar_gate.datasets.simulated.raycast import Solid


class Shape(NamedTuple):
    size_m: tuple[float, float, float]
    solids: list[Solid]


def _part(
    x_m: float,
    y_m: float,
    bottom_m: float,
    top_m: float,
    length_m: float,
    width_m: float,
    **surface: float,
) -> Solid:
    return Solid(x_m, y_m, (bottom_m + top_m) / 2, length_m, width_m, top_m - bottom_m, **surface)


def _finish(solids: list[Solid], rng: Generator, max_dropout: float) -> list[Solid]:
    dropout, reflectivity = max_dropout * rng.random() ** 2, rng.uniform(0.05, 0.6)
    return [solid._replace(dropout=dropout, reflectivity=reflectivity) for solid in solids]


def car(rng: Generator) -> Shape:
    u = rng.uniform
    bulk = rng.normal()
    length = min(max(3.95 + 0.3 * bulk + rng.normal(0, 0.3), 2.6), 5.2)
    width, height = 1.65 + 0.07 * bulk + rng.normal(0, 0.06), u(1.36, 1.6) + 0.25 * u() ** 4
    # Labels are a little larger than what they enclose.
    span, beam, roof = length - u(0.05, 0.2), width - u(0.03, 0.1), height - u(0.01, 0.06)
    sill, belt = u(0.17, 0.3), roof * u(0.58, 0.68)
    tail = -span / 2 + span * (u(0.02, 0.08) if u() < 0.65 else u(0.14, 0.22))
    screen = span / 2 - span * u(0.2, 0.3)
    middle, cabin = (tail + screen) / 2, screen - tail
    glass, corners = u(0.1, 0.8), u(1.2, 1.5)
    solids = [
        _part(0, 0, sill, belt * u(0.72, 0.9), span, beam, squareness=corners),
        _part(-0.04 * span, 0, sill, belt, 0.9 * span, beam, squareness=corners),
        _part(middle, 0, 2 * belt - roof - 0.2, roof, cabin, 0.9 * beam,
              squareness=u(1.1, 1.3), porosity=glass),
        _part(middle - 0.1, 0, roof - 0.1, roof, 0.6 * cabin, 0.7 * beam, squareness=1.4),
        _part(middle, 0, belt, roof - 0.15, 0.55 * cabin, 0.7 * beam,
              porosity=0.6, roughness_m=0.2),
    ]  # fmt: skip
    solids += [
        _part(x * span, y * (beam / 2 - 0.11), 0, 0.62, 0.62, 0.2, squareness=1.15)
        for x in (-0.3, 0.31)
        for y in (-1, 1)
    ]
    return Shape((length, width, height), _finish(solids, rng, 0.6))


def _body(
    rng: Generator, hip_m: float, top_m: float, x_m: float, lean_m: float, stride_m: float
) -> list[Solid]:
    girth, neck_m = rng.uniform(0.85, 1.2), top_m - 0.25
    solids = [
        _part(x_m + lean_m, 0, neck_m, top_m, 0.21, 0.18, squareness=1.1),
        _part(x_m + lean_m / 2, 0, hip_m - 0.1, neck_m, 0.27 * girth + lean_m / 2, 0.4 * girth,
              squareness=1.2),
    ]  # fmt: skip
    for side in (-1, 1):
        swing_m = side * stride_m / 2
        solids += [
            _part(x_m + swing_m / 2, side * 0.1, hip_m / 2, hip_m, 0.18, 0.17, squareness=1.3),
            _part(x_m + swing_m, side * 0.1, 0.03, hip_m / 2 + 0.05, 0.14, 0.12, squareness=1.3),
            _part(x_m + lean_m - swing_m / 2, side * 0.23 * girth, hip_m - 0.05, neck_m - 0.05,
                  0.11 + lean_m / 2, 0.1, squareness=1.3),
        ]  # fmt: skip
    return solids


def pedestrian(rng: Generator) -> Shape:
    height, stride = min(rng.normal(1.75, 0.11), 2.0), rng.uniform(0, 0.7)
    solids = _body(rng, 0.5 * height, height - 0.03, 0, rng.uniform(0, 0.08), stride)
    if rng.random() < 0.3:
        solids.append(_part(-0.18, 0, 0.5 * height, 0.78 * height, 0.2, 0.3, squareness=1.2))
    size = (0.58 + 0.6 * stride, rng.uniform(0.58, 0.74), height)
    return Shape(size, _finish(solids, rng, 0.3))


def cyclist(rng: Generator) -> Shape:
    length, height = rng.normal(1.76, 0.1), rng.normal(1.74, 0.08)
    solids = _body(rng, 0.55 * height, height - 0.03, -0.15, rng.uniform(0.1, 0.4), 0.3)
    spokes = rng.uniform(0.3, 0.7)
    solids += [
        _part(x * (length / 2 - 0.38), 0, 0, 0.68, 0.68, 0.08, squareness=1.05, porosity=spokes)
        for x in (-1, 1)
    ]
    solids += [
        _part(0, 0, 0.35, 0.9, 1.0, 0.06, porosity=0.6),
        _part(0.42, 0, 0.92, 1.05, 0.12, 0.52, porosity=0.3),
    ]
    if rng.random() < 0.4:
        solids.append(_part(-length / 2 + 0.3, 0, 0.55, 0.9, 0.4, 0.35, squareness=1.3))
    return Shape((length, rng.uniform(0.56, 0.7), height), _finish(solids, rng, 0.3))


def _pole(rng: Generator) -> Shape:
    u = rng.uniform
    width, height = u(0.05, 0.3), u(0.8, 1.4) if u() < 0.3 else u(2, 6)
    solids = [_part(0, 0, 0, height, width, width, squareness=1.4)]
    if u() < 0.4:
        solids.append(_part(0, 0, height - u(0.3, 0.8), height, u(0.05, 0.3), u(0.3, 0.9)))
    return Shape((0.4, 0.4, height), solids)


def _tree(rng: Generator) -> Shape:
    u = rng.uniform
    trunk, clear, crown = u(0.15, 0.7), u(1.3, 3.5), u(1.5, 6)
    solids = [
        _part(0, 0, -1, clear + 1, trunk, trunk, squareness=1.35),
        _part(
            0, 0, clear, clear + crown, crown, crown, squareness=1, porosity=0.5, roughness_m=0.4
        ),
    ]
    return Shape((trunk + 0.3, trunk + 0.3, clear), solids)


def _bush(rng: Generator) -> Shape:
    u = rng.uniform
    length, width, height = u(0.5, 5), u(0.5, 2.2), u(0.4, 2.4)
    leaves = {"squareness": u(1, 1.4), "porosity": u(0, 0.5), "roughness_m": u(0.03, 0.3)}
    solids = [
        _part(u(-0.25, 0.25) * length, u(-0.2, 0.2) * width, -0.3 * height, u(0.6, 1) * height,
              u(0.5, 0.9) * length, u(0.6, 0.9) * width, **leaves)
        for _ in range(rng.integers(1, 4))
    ]  # fmt: skip
    return Shape((length, width, height), solids)


def _scrub(rng: Generator) -> Shape:
    """Weeds, rubble and garden odds and ends: a few stray echoes, as a half-hidden car gives."""
    u = rng.uniform
    length, width, height = u(1.5, 7), u(0.3, 3), u(0.5, 1.8)
    solids = [
        _part(u(-0.5, 0.5) * length, u(-0.5, 0.5) * width, -0.1, u(0.3, 1) * height,
              u(0.1, 1.2), u(0.1, 1.2), yaw_rad=u(0, 3), squareness=u(1, 1.7),
              porosity=u(0, 0.9), roughness_m=u(0, 0.2))
        for _ in range(rng.integers(2, 9))
    ]  # fmt: skip
    return Shape((length, width, height), solids)


def _cabinet(rng: Generator) -> Shape:
    size = rng.uniform(0.4, 2.2), rng.uniform(0.3, 1.2), rng.uniform(0.4, 2.2)
    return Shape(size, [_part(0, 0, 0, size[2], *size[:2], squareness=rng.uniform(1.3, 1.8))])


def _lorry_or_shed(rng: Generator) -> Shape:
    size = rng.uniform(3, 11), rng.uniform(2.1, 3.2), rng.uniform(2.3, 3.6)
    return Shape(size, [_part(0, 0, rng.uniform(-0.3, 0.6), size[2], *size[:2])])


def _low_wall(rng: Generator) -> Shape:
    u = rng.uniform
    length, width, height, thick = u(1.5, 7), u(0.3, 3), u(0.4, 2), u(0.05, 0.3)
    surface = {"porosity": u(0, 0.7) * (u() < 0.5), "roughness_m": u(0, 0.05)}
    solids = [
        _part(0, width / 2, -0.2, height, length, thick, **surface),
        _part(length / 2, 0, -0.2, height, thick, width, **surface),
    ]
    return Shape((length, width, height), solids)


def _mound(rng: Generator) -> Shape:
    length, width, height = rng.uniform(3, 14), rng.uniform(2, 6), rng.uniform(0.2, 1.6)
    grass = _part(0, 0, -height, height, length, width, squareness=1, roughness_m=0.15)
    return Shape((length, width, height), [grass])


CLUTTER: dict[Callable[[Generator], Shape], float] = {
    _pole: 0.18,
    _tree: 0.13,
    _bush: 0.22,
    _scrub: 0.22,
    _cabinet: 0.08,
    _lorry_or_shed: 0.03,
    _low_wall: 0.08,
    _mound: 0.06,
}


def roadside(rng: Generator, length_m: float) -> Shape:
    """A stretch of house front, fence, hedge or guard rail."""
    u = rng.uniform
    kind = rng.integers(4)
    if kind == 0:
        solid = _part(0, 0, -1, u(3, 9), length_m, u(1, 4), roughness_m=u(0, 0.06))
    elif kind == 1:
        solid = _part(0, 0, -1, u(0.5, 2), length_m, u(0.05, 0.4), porosity=u(0, 0.8))
    elif kind == 2:
        solid = _part(0, 0, -1, u(0.7, 2.5), length_m, u(0.6, 1.8), squareness=u(1.3, 1.7),
                      porosity=u(0, 0.3), roughness_m=u(0.05, 0.3))  # fmt: skip
    else:
        solid = _part(0, 0, u(0.3, 0.5), u(0.7, 0.9), length_m, 0.15)
    return Shape((length_m, solid.width_m, solid.height_m), [solid])
