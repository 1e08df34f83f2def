"""Real data that is not part of the repository. Tests that need it skip where it is absent."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("LIDAR_GATE_SHARED", ROOT.parent / "shared"))
KITTI = SHARED / "data" / "kitti"
NUSCENES = SHARED / "data" / "nuscenes"
WAYMO = SHARED / "data" / "waymo"
POINT_GNN = SHARED / "data" / "point-gnn"
REFERENCE = SHARED / "reference"


def needs(*folders):
    absent = [str(folder) for folder in folders if not folder.exists()]
    return pytest.mark.skipif(bool(absent), reason=f"needs the data in {', '.join(absent)}")
