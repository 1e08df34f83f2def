"""The report folder: what a run leaves there, and how an earlier run's files make way."""

import shutil
from pathlib import Path

from filelock import FileLock

from lidar_gate.errors import CannotWrite

SUMMARY, JUNIT, ALLURE = "summary.json", "junit.xml", "allure-results"
HTML, MARKDOWN, ALLURE_PAGE = "report.html", "summary.md", "allure.html"
OBJECTS, EXHIBITS, REPLAYS = "objects.csv", "exhibits.json", "replays"
NEW_BASELINE = "baseline.new.json"
# Hidden, so that no CI job's glob takes it for this run's.
PREVIOUS = ".previous"
_VERDICT_FILES = (SUMMARY, HTML, MARKDOWN, JUNIT, ALLURE, ALLURE_PAGE, OBJECTS, EXHIBITS, REPLAYS)


def retire_verdicts(folder: Path) -> None:
    """However this run ends, an earlier one's verdict must not pass for its own."""
    try:
        if stale := [folder / name for name in _VERDICT_FILES if (folder / name).exists()]:
            shutil.rmtree(folder / PREVIOUS, ignore_errors=True)
            (folder / PREVIOUS).mkdir()
            for path in stale:
                path.rename(folder / PREVIOUS / path.name)
    except OSError as error:
        (folder / SUMMARY).unlink(missing_ok=True)
        raise CannotWrite(folder, error) from None


def retire_shard(own_folder: Path) -> None:
    """Its last file, and any verdict beside that, must not pass for this run's either."""
    if (shared := own_folder.parent).is_dir():
        with FileLock(shared / ".shards.lock"):
            own_folder.with_suffix(".zip").unlink(missing_ok=True)
            retire_verdicts(shared)
