"""Ends a call into a detector that does not return."""

import faulthandler
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lidar_gate.errors import GateError

_FIRST_CALL_S = 600.0
_AT_LEAST_S = 60.0
_TIMES_THE_SLOWEST = 50
_GRACE_S = 20.0
_STDERR = 2


class _Expired(BaseException):
    """Not an Exception, so that no detector swallows it."""


def _expire(*_: object) -> None:
    raise _Expired


class Watchdog:
    def __init__(self, limit_s: float | None = None) -> None:
        """Without a limit, it learns how long each kind of call takes."""
        self._limit_s, self._hangs = limit_s, 0
        self._slowest_s: dict[str, float] = {}

    @contextmanager
    def watch(self, what: str) -> Iterator[None]:
        if self._hangs > 1:
            raise GateError("the detector hung twice, and was not called again")
        slowest_s = self._slowest_s.get(what)
        usual_s = max(_AT_LEAST_S, _TIMES_THE_SLOWEST * slowest_s) if slowest_s else _FIRST_CALL_S
        limit_s, started_s = self._limit_s or usual_s, time.monotonic()
        try:
            with ExitStack() as undo:
                # Compiled code may let no signal through. Then the process ends, and says where.
                faulthandler.dump_traceback_later(
                    limit_s + min(limit_s, _GRACE_S), exit=True, file=_STDERR
                )
                undo.callback(faulthandler.cancel_dump_traceback_later)
                if (
                    hasattr(signal, "SIGALRM")
                    and threading.current_thread() is threading.main_thread()
                ):
                    undo.callback(
                        signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, _expire)
                    )
                    undo.callback(signal.setitimer, signal.ITIMER_REAL, 0)
                    signal.setitimer(signal.ITIMER_REAL, limit_s)
                yield
        except _Expired:
            self._hangs += 1
            raise GateError(
                f"{what} did not return within {limit_s:g} s; if need be, raise --hang-after"
            ) from None
        self._slowest_s[what] = max(slowest_s or 0.0, time.monotonic() - started_s)
