"""The board on which one run's workers claim batches of trials, and post what came of them."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from lidar_gate.errors import EndsTheRun, GateError
from lidar_gate.files import write_atomically
from lidar_gate.runner.plan import NO_ATTACK


@dataclass(frozen=True)
class Batch:
    name: str
    model: str
    attack: str
    group: int
    frame_ids: tuple[str, ...]
    judges: tuple[str, ...] = ()
    """The other models that are shown its clouds."""


Work = Callable[[Batch], list[Path]]
"""Makes a batch's trials, and gives their files."""


class Board:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def post(self, batches: Iterable[Batch]) -> None:
        listed = {batch.name: [batch.attack, len(batch.frame_ids)] for batch in batches}
        write_atomically(self.folder / "batches", json.dumps(listed).encode())

    def work_through(self, batches: Sequence[Batch], work: Work) -> None:
        """Take every batch that is free, then wait for those that other workers hold."""
        self.post(batches)
        for batch in batches:
            with suppress(Timeout):
                self.settle(batch, work, wait=False)
        for batch in batches:
            self.settle(batch, work, wait=True)

    def settle(self, batch: Batch, work: Work, wait: bool) -> None:
        outcome_file, claim = self._outcome_file(batch.name), self.folder / f"{batch.name}.claimed"
        if outcome_file.exists():
            return
        with FileLock(self.folder / f"{batch.name}.lock", timeout=-1 if wait else 0):
            if outcome_file.exists():
                return
            try:
                # The lock dies with its holder. Trying again would only kill the next worker.
                if claim.exists():
                    raise GateError("the worker died")
                claim.touch()
                self.record(batch.name, work(batch))
            except EndsTheRun:
                raise
            except GateError as error:
                write_atomically(outcome_file, json.dumps({"error": [str(error)]}).encode())

    def record(self, name: str, trials: Iterable[Path]) -> None:
        outcome = {"trials": list(map(str, trials))}
        write_atomically(self._outcome_file(name), json.dumps(outcome).encode())

    def trial_files(self, name: str) -> list[Path]:
        """A batch's files, or else an error that says why it has none."""
        if not self._outcome_file(name).exists():
            raise GateError("it was never run")
        outcome = json.loads(self._outcome_file(name).read_bytes())
        if "error" in outcome:
            raise GateError(*outcome["error"])
        return [Path(path) for path in outcome["trials"]]

    def all_trial_files(self) -> dict[str, list[Path]]:
        if not (self.folder / "batches").exists():
            raise GateError("no work was begun")
        return {name: self.trial_files(name) for name in self._listed()}

    def progress(self) -> tuple[int, int]:
        """Trials done and in all. Clean ones are quick, and count only if there are no others."""
        listed = self._listed()
        sizes = {name: size for name, (attack, size) in listed.items() if attack != NO_ATTACK}
        sizes = sizes or {name: size for name, (_, size) in listed.items()}
        done = {path.stem for path in self.folder.glob("*.outcome")}
        return sum(size for name, size in sizes.items() if name in done), sum(sizes.values())

    def _listed(self) -> dict[str, tuple[str, int]]:
        file = self.folder / "batches"
        return json.loads(file.read_bytes()) if file.exists() else {}

    def _outcome_file(self, name: str) -> Path:
        return self.folder / f"{name}.outcome"
