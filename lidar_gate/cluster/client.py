"""Stands in for the local worker, and has a Dask cluster do what that would."""

import asyncio
import pickle
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from distributed import Client, Future, KilledWorker

from lidar_gate.cluster.line import Died, Line, Note, ask, request
from lidar_gate.errors import EndsTheRun, GateError, named
from lidar_gate.runner.board import Batch
from lidar_gate.runner.digests import named_files, own_code
from lidar_gate.runner.plan import NO_ATTACK, Plan
from lidar_gate.runner.run import Run
from lidar_gate.runner.trial import Trial

_CONNECT_S, _POLL_S, _WAIT_FOR_WORKERS_S = 10, 5, 600
# Only this many batches, or two for each worker, are with Dask at a time.
_IN_FLIGHT = 32


class Cluster:
    def __init__(self, plan: Plan, address: str) -> None:
        with named(f"--scheduler {address}", "no Dask scheduler answers there"):
            self._client = Client(address, timeout=_CONNECT_S, set_as_default=False)
        self._plan, self._address, self._notes = plan, address, list[str]()
        self._patience_s = plan.hang_after_s or _WAIT_FOR_WORKERS_S

    def close(self) -> None:
        for name in self._notes if self._client.status == "running" else ():
            with suppress(Exception):
                self._client.unregister_worker_plugin(name)
        self._client.close()

    def prepare(self) -> Run:
        plan = self._plan
        plan.reader.narrow(plan.frames)
        files, plugins = named_files(plan), list(plan.plugins)
        if not self._workers():
            print(f"lidar-gate: waiting for a worker at {self._address}", file=sys.stderr)
        self._tell_all(
            Line(request("start", Path.cwd(), own_code(), files, plugins, pickle.dumps(plan)))
        )
        try:
            run = self._call("prepare")
        except GateError as error:
            raise GateError(f"on a worker of {self._address}: {error}") from None
        self._tell_all(Note(request("join", pickle.dumps(run))))
        return run

    def clean_trials(self, batch: Batch) -> list[Trial]:
        return self._call("clean_trials", batch)

    def attack_trials(self, batch: Batch, clean: Sequence[Trial]) -> list[Trial]:
        return self._call("attack_trials", batch, clean)

    def invariant(self, model: str, change: str, **arguments: Any) -> Any:
        return self._call("invariant", model, change, **arguments)

    def work_through(self, batches: Sequence[Batch], settle: Callable[[Batch], None]) -> None:
        # An attack needs its frames' clean trial.
        queue = deque(sorted(batches, key=lambda batch: batch.attack != NO_ATTACK))

        def keep_one_in_flight() -> None:
            while True:
                try:
                    batch = queue.popleft()
                except IndexError:
                    return
                settle(batch)

        pool, running = ThreadPoolExecutor(max(1, len(queue))), set[Any]()
        try:
            while queue or running:
                # Workers may come late, from a queue.
                lacking = max(_IN_FLIGHT, 2 * len(self._workers())) - len(running)
                running |= {
                    pool.submit(keep_one_in_flight) for _ in range(min(lacking, len(queue)))
                }
                done, running = wait(running, _POLL_S, FIRST_EXCEPTION)
                for each in done:
                    each.result()
        finally:
            queue.clear()
            pool.shutdown(wait=False)

    def _tell_all(self, note: Note) -> None:
        """Every worker that is there now acts on it, so that one that cannot says so at once."""
        name = f"lidar-gate-{uuid4().hex}"
        with named(f"--scheduler {self._address}", "its workers need lidar-gate[cluster]"):
            self._notes.append(name)
            self._client.register_plugin(note, name=name)
        # If one goes away meanwhile, another takes its place.
        asked = [self._submit(None, workers=[w], allow_other_workers=True) for w in self._workers()]
        for future in asked:
            self._result(future)

    def _call(self, method: str, *args: Any, **keywords: Any) -> Any:
        question = request(method, *args, **keywords)
        try:
            answer = self._result(self._submit(question))
        except Died:
            answer = self._result(self._submit(question))
        if isinstance(value := pickle.loads(answer), GateError):
            raise value
        return value

    def _submit(self, question: bytes | None, **where: Any) -> Future[Any]:
        with self._connected():
            return self._client.submit(ask, list(self._notes), question, pure=False, **where)

    def _result(self, future: Future[Any]) -> Any:
        manned_at_s = time.monotonic()
        while time.monotonic() - manned_at_s < self._patience_s:
            with self._connected(), suppress(asyncio.TimeoutError):
                answer, error = future.result(min(_POLL_S, self._patience_s))
                if error:
                    raise error
                return answer
            if self._workers():
                manned_at_s = time.monotonic()
        raise EndsTheRun(
            f"{self._address} has had no worker for {self._patience_s:g} s; to wait longer, raise "
            "--hang-after"
        )

    def _workers(self) -> list[str]:
        with self._connected():
            return list(self._client.nthreads())

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except GateError:
            raise
        except KilledWorker:
            raise GateError("the worker died") from None
        except (Exception, CancelledError, asyncio.CancelledError) as error:
            cause = " ".join(str(error).split())[:300] or type(error).__name__
            raise EndsTheRun(f"the cluster at {self._address} failed: {cause}") from None
