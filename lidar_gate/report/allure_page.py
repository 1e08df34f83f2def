"""`lidar-gate report`: Allure's results as one file, with the history of earlier reports."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from lidar_gate.errors import GateError
from lidar_gate.files import write_atomically
from lidar_gate.report import findings, folder
from lidar_gate.report.summary import read_summary

ALLURE = "allure@3.18.0"
_HISTORY = "allure-history"
_RUNS_KEPT = 30
# Allure has no setting that leaves these out.
_ANALYTICS = re.compile(
    r"<script[^>]*googletagmanager[^>]*>\s*</script>|<script>[^<]*gtag\([^<]*</script>"
)


def render_allure(report_dir: Path) -> Path:
    run_id, results = (
        read_summary(report_dir / folder.SUMMARY)["run"]["id"],
        report_dir / folder.ALLURE,
    )
    if not results.is_dir():
        raise GateError(f"{results}: no such folder")
    if not (npx := shutil.which("npx")):
        raise GateError(
            "Allure needs Node.js 20 or later, with its npx: see https://nodejs.org. "
            f"{report_dir / folder.HTML} needs only a browser"
        )
    # A file for each run, so that rendering a run twice does not count it twice.
    own = report_dir / _HISTORY / f"{run_id}.jsonl"
    earlier = sorted(set(own.parent.glob("*.jsonl")) - {own})
    with TemporaryDirectory() as scratch:
        history = Path(scratch, "history.jsonl")
        history.write_bytes(b"".join(path.read_bytes() for path in earlier[-_RUNS_KEPT:]))
        rules = [
            {"name": name, "matchers": {"trace": f"^cause: {cause}"}}
            for cause, name in findings.CAUSES.items()
        ]
        options = {
            "singleFile": True,
            "groupBy": ["epic", "feature", "story"],
            "defaultSortBy": "status,asc",
        }
        config = {"name": "lidar-gate", "historyPath": str(history), "categories": {"rules": rules}}
        config |= {"output": "out", "plugins": {"awesome": {"options": options}}}
        Path(scratch, "allurerc.json").write_text(json.dumps(config))
        shutil.copytree(results, Path(scratch, "results"))
        command = [npx, "--yes", ALLURE, "generate", "results"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if done.returncode or not (page := Path(scratch, "out", "index.html")).is_file():
            raise GateError(f"`npx {ALLURE}` failed: {(done.stderr or done.stdout).strip()[-500:]}")
        text = _ANALYTICS.sub("", page.read_text(encoding="utf-8"))
        write_atomically(report_dir / folder.ALLURE_PAGE, text.encode())
        write_atomically(own, history.read_bytes().splitlines()[-1] + b"\n")
    for path in earlier[:-_RUNS_KEPT]:
        path.unlink()
    return report_dir / folder.ALLURE_PAGE
