"""Simulated scenes as a dataset. A frame depends on its id alone."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lidar_gate.datasets.frame import USUAL_SWEEPS, Dataset, Frame, Sweeps
from lidar_gate.datasets.simulated.raycast import HDL_32E, HDL_64E, scan
from lidar_gate.datasets.simulated.street import ROAD_USERS, Street
from lidar_gate.errors import GateError

CLASSES = tuple(ROAD_USERS)
_SPLIT_FRAMES = {"train": 20_000, "val": 2_000}
_SHARE_WITH_32_BEAMS = 0.08


class Simulated(Dataset):
    layout = "the simulator"

    def __init__(self, _root: Path | None, split: str) -> None:
        if split not in _SPLIT_FRAMES:
            raise GateError(f"the simulated dataset has the splits train and val, not {split!r}")
        self._split = split

    def scenes(self) -> Mapping[str, str]:
        frame_ids = (f"{self._split}-{number:05}" for number in range(_SPLIT_FRAMES[self._split]))
        return {frame_id: frame_id for frame_id in frame_ids}

    def read(self, frame_id: str, sweeps: Sweeps = USUAL_SWEEPS) -> Frame:
        rng = np.random.default_rng(list(frame_id.encode()))
        sensor = HDL_32E if rng.random() < _SHARE_WITH_32_BEAMS else HDL_64E
        street = Street(sensor, rng)
        return Frame(
            cloud=scan(sensor, street.ground, street.solids, rng),
            boxes=np.array(street.boxes, dtype=np.float32).reshape(-1, 7),
            labels=np.array(street.labels, dtype=np.int64),
        )
