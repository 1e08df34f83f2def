"""What mmdet3d's info files have in common, in the layouts from before and after version 1.1."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.datasets.pickles import read_pickle
from lidar_gate.datasets.text import distinct
from lidar_gate.errors import named

_Record = TypeVar("_Record")
Info = Mapping[str, Any]


def infos_file(root: Path, dataset: str, split: str) -> Path:
    return root / f"{dataset}_infos_{split}.pkl"


def splits_with_infos(root: Path, dataset: str) -> list[str]:
    return sorted(file.stem.partition("_infos_")[2] for file in root.glob(f"{dataset}_infos_*.pkl"))


def read_infos(
    path: Path,
    from_old: Callable[[Info], tuple[str, _Record]],
    from_new: Callable[[Info, Info], tuple[str, _Record]],
) -> dict[str, _Record]:
    """Records by frame id. `from_new` is also given the file's `metainfo`."""
    content = read_pickle(path)
    with named(path, "not labelled infos in either of mmdet3d's layouts"):
        if isinstance(content, dict) and "data_list" in content:
            records = [from_new(info, content["metainfo"]) for info in content["data_list"]]
        else:
            listed = content["infos"] if isinstance(content, dict) else content
            records = list(map(from_old, listed))
    distinct(path, [frame_id for frame_id, _ in records])
    return dict(records)


def class_names(metainfo: Info) -> dict[int, str]:
    return {label: name for name, label in metainfo["categories"].items() if label >= 0}


def file_name(written: str) -> str:
    """Infos hold paths as they were on the machine that made them."""
    return PureWindowsPath(written).name


def labels_of(names: Sequence[str], classes: Sequence[str]) -> Array:
    """Each name's index among the classes, in any letter case, or -1."""
    label_of = {name.lower(): label for label, name in enumerate(classes)}
    return np.array([label_of.get(name.lower(), -1) for name in names], dtype=np.int64)
