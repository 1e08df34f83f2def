"""Label and split files, which hold one record a line."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.errors import GateError
from lidar_gate.files import read_text


def lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is neither blank nor a comment, after its place in words."""
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if line.strip() and not line.lstrip().startswith("#"):
            yield f"{path}, line {number}", line.strip()


def numbers(where: str, words: Sequence[str]) -> Array:
    try:
        values = np.array([float(word) for word in words])
    except ValueError as error:
        raise GateError(f"{where}: {error}") from None
    if not (np.abs(values) < 1e9).all():
        raise GateError(f"{where}: a value is not finite, or too large")
    return values


def split_file(root: Path, split: str) -> Path:
    return root / "ImageSets" / f"{split}.txt"


def read_split(path: Path, frame_id: Callable[[str, str], str], every: Iterable[str]) -> list[str]:
    """The ids in a split's file. Without that file the split `all` is `every` frame."""
    if not path.is_file():
        if path.stem == "all" and (found := sorted(every)):
            return found
        raise GateError(
            f"{path}: no such file. It lists the split's frame ids, one a line; "
            "--split all takes every frame instead"
        )
    return distinct(path, [frame_id(where, line) for where, line in lines(path)])


def distinct(where: object, frame_ids: list[str]) -> list[str]:
    if repeated := [name for name, times in Counter(frame_ids).items() if times > 1]:
        raise GateError(f"{where}: frame {repeated[0]} is listed more than once")
    if not frame_ids:
        raise GateError(f"{where}: lists no frames")
    return frame_ids
