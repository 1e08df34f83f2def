"""What a Dask worker holds of a run: a line to a process of its own.

Dask workers outlive runs, and would go on with the code that they first imported. A fresh process
also has a main thread for the watchdog, its own random state, and no worker to take down with it.
"""

import pickle
import threading
from typing import Any

import execnet
from distributed import WorkerPlugin, get_worker

from lidar_gate.errors import EndsTheRun, GateError

# A client that was killed cannot tell the worker to free its GPU.
_IDLE_S = 900


class Died(GateError):
    """Another try may succeed: Slurm and Kubernetes stop a worker's processes in any order."""


def _unfit(cause: object) -> EndsTheRun:
    return EndsTheRun(f"the worker {get_worker().address} cannot serve this run: {cause}")


def request(method: str, *args: Any, **keywords: Any) -> bytes:
    """As bytes, so that neither scheduler nor worker imports what they hold."""
    return pickle.dumps((method, args, keywords))


class Note(WorkerPlugin):
    """A request that Dask hands to every worker, also to those that come later."""

    def __init__(self, first_request: bytes) -> None:
        self.first_request = first_request


class Line(Note):
    def setup(self, worker: Any) -> None:
        self._lock = threading.Lock()
        self._gateway: Any = None
        self._idle = threading.Timer(0, self._hang_up)
        self._told: list[Note] = []

    def teardown(self, worker: Any) -> None:
        self._idle.cancel()
        threading.Thread(target=self._hang_up).start()

    def ask(self, notes: list[Note], question: bytes | None) -> bytes | None:
        with self._lock:
            self._idle.cancel()
            try:
                self._tell(notes)
                return question and self._exchange(question)
            except execnet.RemoteError as error:
                self._hang_up()
                raise _unfit(str(error).strip().rpartition("\n")[2]) from None
            except (EOFError, OSError):
                self._hang_up()
                raise Died("the worker died") from None
            finally:
                self._idle = threading.Timer(_IDLE_S, self._hang_up)
                self._idle.daemon = True
                self._idle.start()

    def _tell(self, notes: list[Note]) -> None:
        if self._gateway is None:
            self._group = execnet.Group()
            self._gateway = self._group.makegateway("popen//execmodel=main_thread_only")
            self._channel = self._gateway.remote_exec(
                "from lidar_gate.cli.cluster_worker import serve; serve(channel)"
            )
            self._told = []
        for note in notes[len(self._told) :]:
            if error := pickle.loads(self._exchange(note.first_request)):
                raise _unfit(error)
            self._told.append(note)

    def _exchange(self, question: bytes) -> bytes:
        self._channel.send(question)
        return self._channel.receive()

    def _hang_up(self) -> None:
        if self._gateway is not None:
            self._gateway = None
            self._group.terminate(timeout=1)


def ask(names: list[str], question: bytes | None) -> tuple[bytes | None, GateError | None]:
    """The one Dask task. It returns its errors, or Dask would log them with its arguments."""
    line, *others = (get_worker().plugins[name] for name in names)
    assert isinstance(line, Line)
    try:
        return line.ask(
            [line, *(note for note in others if isinstance(note, Note))], question
        ), None
    except GateError as error:
        return None, error
