"""A full disk or a lost cluster ends the run in one line, whichever process finds out."""

import errno
import sys
from collections.abc import Generator
from typing import Any

import pytest

from lidar_gate.cli.session import GATE
from lidar_gate.errors import CannotWrite, EndsTheRun

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _message(config: pytest.Config, error: BaseException) -> str | None:
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        folder = config.stash[GATE].settings.plan.report_dir
        return str(CannotWrite(error.filename or folder, error))
    return str(error) if isinstance(error, EndsTheRun) else None


def _ending_the_run(config: pytest.Config) -> Generator[None, Any, Any]:
    try:
        return (yield)
    except (OSError, EndsTheRun) as error:
        if (message := _message(config, error)) is None:
            raise
        message += ". The same command goes on from the finished trials."
        if hasattr(config, "workerinput"):
            print(f"\nERROR: {message}", file=sys.stderr, flush=True)
        pytest.exit(message, pytest.ExitCode.INTERRUPTED)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection(session: pytest.Session) -> Generator[None, Any, Any]:
    return (yield from _ending_the_run(session.config))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, Any, Any]:
    return (yield from _ending_the_run(session.config))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> Generator[None, Any, Any]:
    return (yield from _ending_the_run(session.config))
