"""The one exception that users are meant to read."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class GateError(Exception):
    """Something that the user can put right. The message names the input and the cause."""


class EndsTheRun(GateError):
    """No later trial could be made or kept either."""


class CannotWrite(EndsTheRun):
    def __init__(self, path: object, error: OSError) -> None:
        super().__init__(f"{path}: cannot be written ({error.strerror})")


def unknown(kind: str, name: str, known: Iterable[str]) -> GateError:
    return GateError(f"unknown {kind} {name!r}; choose from {', '.join(known)}")


@contextmanager
def named(where: object, fault: str) -> Iterator[None]:
    """Whatever a parser raises at a malformed file becomes an error that names the file."""
    try:
        yield
    except GateError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise GateError(f"{where}: {fault} ({type(error).__name__}: {cause})") from None
