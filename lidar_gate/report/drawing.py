"""What every figure shares: its colours, and the way to a file."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# Okabe and Ito's, which readers with any common colour blindness tell apart.
BLUE, VERMILION, ORANGE = "#0072B2", "#D55E00", "#E69F00"
COLOURS = (BLUE, VERMILION, "#009E73", ORANGE, "#CC79A7", "#56B4E9", "#F0E442")
GREY = "#8a8a8a"


@contextmanager
def figure(width_in: float, height_in: float, fitted: bool = True) -> Iterator[Figure]:
    """Inside it, a dollar sign in a user's name is text and not mathematics."""
    style: Any = {
        "text.parse_math": False,
        "font.size": 9,
        "svg.fonttype": "none",
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        # The browser has the letters that matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph")
        yield Figure((width_in, height_in), layout="constrained" if fitted else None)


def png(drawn: Figure) -> bytes:
    buffer = io.BytesIO()
    drawn.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def svg(drawn: Figure) -> bytes:
    buffer = io.BytesIO()
    drawn.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def shortened(name: str) -> str:
    return name if len(name) <= 48 else f"…{name[-47:]}"
