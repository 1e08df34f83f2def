"""The process in which a Dask worker makes one run's trials."""

import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from lidar_gate.cli.extensions import load_plugins
from lidar_gate.detectors.checked import blame
from lidar_gate.errors import EndsTheRun, GateError
from lidar_gate.runner.digests import named_files, own_code
from lidar_gate.runner.preflight import facts_of
from lidar_gate.runner.run import Run
from lidar_gate.runner.worker import Worker


def serve(channel: Any) -> None:
    """Each request is a method of `_Service` or of the worker, and each answer a value or error."""
    service = _Service()
    for request in channel:
        method, args, keywords = pickle.loads(request)
        try:
            with blame("the worker"):
                answer = getattr(service if hasattr(service, method) else service.worker, method)
                answer = answer(*args, **keywords)
        except GateError as error:
            answer = (EndsTheRun if isinstance(error, EndsTheRun) else GateError)(str(error))
        channel.send(pickle.dumps(answer))


class _Service:
    worker: Worker

    def start(
        self, folder: Path, code: str, files: dict[str, str], plugins: list[Path], plan: bytes
    ) -> None:
        """Refuses to stand in for the client with other files than the client has."""
        if code != own_code():
            raise GateError("it has another version of lidar-gate than the client")
        if lacking := [file for file in files if not Path(file).exists()]:
            raise GateError(f"{lacking[0]}: no such file")
        # MODULE:FACTORY is looked for in the current folder.
        with suppress(OSError):
            os.chdir(folder)
        load_plugins(plugins)
        self.worker = Worker(pickle.loads(plan), reads_ahead=False)
        for file, ours in named_files(self.worker.plan).items():
            if ours != files[file]:
                raise GateError(f"{file} differs from the client's")

    def join(self, pickled_run: bytes) -> None:
        run: Run = pickle.loads(pickled_run)
        if hasattr(self.worker, "run"):
            return  # It is the one that prepared the run.
        if self.worker.device.type != run.device_type:
            raise GateError(f"it runs on {self.worker.device.type}, others on {run.device_type}")
        for name, theirs in run.models.items():
            ours = facts_of(self.worker, name, theirs.probed)
            if ours.fingerprints != theirs.fingerprints:
                raise GateError(f"its code or weights for {name} differ from another worker's")
        self.worker.run = run
