"""`dask scheduler` and `dask worker` on 127.0.0.1, with no dashboard."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client

_DASK = str(Path(sys.executable).with_name("dask"))
# Even without a dashboard each part serves HTTP, by default on every interface.
_LOOPBACK = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0")


class LocalCluster:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack, file = folder, stack, folder / "scheduler.json"
        self._log = stack.enter_context((folder / "dask.log").open("a"))
        self.scheduler = self._start("scheduler", "--port=0", f"--scheduler-file={file}")
        while not (file.exists() and file.read_text().endswith("}")):
            if self.scheduler.poll() is not None:
                raise RuntimeError((folder / "dask.log").read_text())
            time.sleep(0.05)
        self.address: str = json.loads(file.read_text())["address"]
        self.workers: list[subprocess.Popen[bytes]] = []

    def add_workers(self, count: int, env: dict[str, str] | None = None) -> None:
        options = "--no-nanny", "--nthreads=1", f"--local-directory={self._folder}"
        self.workers += [
            self._start("worker", self.address, *options, env=env) for _ in range(count)
        ]
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(sum(each.poll() is None for each in self.workers), timeout=120)

    def _start(self, *args: str, env: dict[str, str] | None = None) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [_DASK, *args, *_LOOPBACK],
            cwd=self._folder,
            env=env,
            stdout=self._log,
            stderr=self._log,
        )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process


@contextmanager
def local_cluster(folder: Path, workers: int) -> Iterator[LocalCluster]:
    folder.mkdir(exist_ok=True)
    with ExitStack() as stack:
        cluster = LocalCluster(folder, stack)
        if workers:
            cluster.add_workers(workers)
        yield cluster
