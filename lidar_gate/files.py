"""Reading and writing files, with errors that name them."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lidar_gate.errors import CannotWrite, GateError, named

MAX_TEXT_BYTES = 16 << 20
MAX_JSON_BYTES = 256 << 20


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        if path.stat().st_size > max_bytes:
            raise GateError(f"{path}: larger than the limit of {max_bytes:,} bytes")
        return path.read_bytes()
    except OSError as error:
        raise GateError(f"{path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    try:
        return read_bytes(path, MAX_TEXT_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise GateError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def read_stored(path: Path, what: str, version: int) -> dict[str, Any]:
    """One of the gate's own JSON files, which must be in this version of its format."""
    data = read_bytes(path, MAX_JSON_BYTES)
    with named(path, f"not a {what}"):
        stored = json.loads(data)
        if stored["format"] != version:
            raise GateError(
                f"{path}: in format {stored['format']}, but this version reads {version}"
            )
        return stored


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write instead. A reader, or a run that is killed, sees all of it or none."""
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise CannotWrite(path, error) from None


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)
