"""The one exception that users are meant to read."""

from collections.abc import Iterable


class GateError(Exception):
    """Something that the user can put right. The message names the input and the cause."""


def unknown(kind: str, name: str, known: Iterable[str]) -> GateError:
    return GateError(f"unknown {kind} {name!r}; choose from {', '.join(known)}")
