"""summary.md, short enough for a pull-request comment."""

import re

from lidar_gate.report import findings, table
from lidar_gate.report.summary import Summary

_FINDINGS = 8
# GitHub takes 65,536 characters in a comment.
_MAX_CHARACTERS = 60_000


def _code(text: str) -> str:
    """In a code span no markup, link or mention is live."""
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{ticks} {' '.join(text.split())[:600]} {ticks}"


def render(summary: Summary) -> str:
    run, worst = summary["run"], findings.worst_first(summary["results"])
    known = [row for row in summary["results"] if row["xfail"]]
    setting = f"{run['frames']} {run['dataset']} frames, preset {run['preset']}, seed {run['seed']}"
    lines = [f"## lidar-gate: {'passed' if summary['passed'] else 'FAILED'}", ""]
    lines += [f"{_code(findings.headline(summary))} {_code(setting)}", ""]
    for row in [*worst[:_FINDINGS], *known[:_FINDINGS]]:
        cause = (
            f"**Known failure** {_code(row['xfail'])}"
            if row["xfail"]
            else f"**{findings.CAUSES[row['cause']]}**"
        )
        lines.append(
            f"- {cause} {_code(row['model'])} {_code(row['attack'])} {_code(row['message'])}"
        )
    if more := len(worst[_FINDINGS:]) + len(known[_FINDINGS:]):
        lines.append(f"- and {more} more, in report.html")
    for name, text in table.sections(summary):
        # Indented, it is a block of code whatever it holds.
        block = ["", _code(name), "", *(f"    {line}" for line in text.splitlines())]
        if sum(map(len, [*lines, *block])) + len(lines) < _MAX_CHARACTERS:
            lines += block
    return "\n".join([*lines, ""])
