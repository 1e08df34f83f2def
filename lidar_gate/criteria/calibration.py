"""From a test's results in one run or several to a limit with a margin."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

MARGIN = 0.04
_PER_FRAME_MARGIN = 0.5
_PER_FRAME = ("delta_fp", "delta_fn", "fp_per_frame")
_SHARES = (
    "asr",
    "ap",
    "recall",
    "ap_drop",
    "confidence_drop",
    "turned_share",
    "scale_increase",
    "transfer_asr",
    "survival",
    "resilience",
    "median_budget",
)
# Nearer than this to the worst that a metric can be, there is no room for a limit.
_SATURATED = 0.05

Row = Mapping[str, Any]


def can_be_calibrated(row: Row) -> bool:
    """An invariant is a search for a counter-example, and the corruption error is relative."""
    is_apart = row["criterion"] == "invariants" or row["metric"] == "corruption_error"
    return bool(row["limit_kind"]) and not is_apart


def suggest(
    rows: Sequence[Row], margin: float = MARGIN, most_misses: float = math.inf
) -> float | None:
    """Beyond the worst end of the intervals. None if no such limit could ever be broken.

    `most_misses` is the largest that `delta_fn` can be: the eligible objects per frame.
    """
    metric, is_max = rows[0]["metric"], rows[0]["limit_kind"] == "max"
    sign, end = (1, "high") if is_max else (-1, "low")
    worst = max(sign * row["value"] for row in rows)
    edge = max(sign * (row["value"] if row[end] is None else row[end]) for row in rows)
    bound = max(edge, worst) + margin * (_PER_FRAME_MARGIN / MARGIN if metric in _PER_FRAME else 1)
    utmost = (
        most_misses if metric == "delta_fn" else float(is_max) if metric in _SHARES else math.inf
    )
    if math.isfinite(utmost) and utmost - worst < _SATURATED * max(1, utmost):
        return None
    return sign * math.ceil(100 * min(bound, (worst + utmost) / 2) - 1e-9) / 100
