"""Where trials are kept between runs, and when one may be taken again."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from lidar_gate.errors import GateError
from lidar_gate.geometry.matching import ScoredBoxes
from lidar_gate.runner.trial import Trial


@contextmanager
def exclusive(report_dir: Path) -> Iterator[None]:
    """Hold a report folder against other runs."""
    lock = FileLock(report_dir / ".lock", timeout=0)
    try:
        report_dir.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise GateError(f"{report_dir} is in use by another run; pass --report-dir") from None
    except OSError as error:
        raise GateError(f"{report_dir} cannot be the report folder: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


class TrialStore:
    """A trial lies in `unfinished/` until a run that used it has done all of its work."""

    def __init__(self, report_dir: Path) -> None:
        self.folder = report_dir / "trials"
        self.boards = self.folder / "in-progress"
        self._unfinished, self._finished = self.folder / "unfinished", self.folder / "finished"

    def find(
        self, key: str, clean: Mapping[str, ScoredBoxes], views: Iterable[str], reuse: bool
    ) -> Path | None:
        """One that has these views, and whose detectors found the same on the clean frame."""
        for folder in [self._unfinished, self._finished] if reuse else [self._unfinished]:
            path = folder / f"{key}.npz"
            # A missing or damaged trial is simply made again.
            with suppress(GateError):
                trial = Trial.load(path)
                trial.excerpt(0)
                is_whole = {*views, *clean} <= trial.found.keys()
                if is_whole and all(trial.found[v].equals(found) for v, found in clean.items()):
                    return path
        return None

    def put(self, key: str, trial: Trial) -> Path:
        path = self._unfinished / f"{key}.npz"
        trial.save(path)
        return path

    def finish(self, paths: Iterable[Path]) -> None:
        self._finished.mkdir(parents=True, exist_ok=True)
        for path in set(paths):
            if path.parent == self._unfinished:
                path.replace(self._finished / path.name)

    def clear(self) -> int:
        """Delete every trial, and say how many there were."""
        count = sum(len(list(each.glob("*.npz"))) for each in (self._unfinished, self._finished))
        for folder in (self._unfinished, self._finished, self.boards):
            shutil.rmtree(folder, ignore_errors=True)
        return count
