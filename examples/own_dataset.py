"""A dataset of your own, with one .npz file a frame.

lidar-gate run --plugin examples/own_dataset.py --dataset npz --data-root /data/mine
"""

from pathlib import Path

import numpy as np

from lidar_gate.extend import USUAL_SWEEPS, Dataset, DatasetKind, Frame, Sweeps


class NpzFrames(Dataset):
    """Reads ROOT/SPLIT/DRIVE-NUMBER.npz, which holds `cloud`, `boxes` and `labels`."""

    def __init__(self, root: Path, split: str) -> None:
        self._folder = root / split

    def scenes(self) -> dict[str, str]:
        frame_ids = sorted(path.stem for path in self._folder.glob("*.npz"))
        return {frame_id: frame_id.partition("-")[0] for frame_id in frame_ids}

    def read(self, frame_id: str, sweeps: Sweeps = USUAL_SWEEPS) -> Frame:
        with np.load(self._folder / f"{frame_id}.npz") as stored:
            cloud, boxes = (stored[name].astype(np.float32) for name in ("cloud", "boxes"))
            return Frame(cloud, boxes, stored["labels"])


def lidar_gate_datasets() -> dict[str, DatasetKind]:
    classes = "Car", "Pedestrian", "Cyclist"
    return {"npz": DatasetKind(NpzFrames, classes, car=classes[:1], safety_critical=classes[1:])}
