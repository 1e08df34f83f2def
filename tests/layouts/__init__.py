"""Writes frames out as each dataset's own tools would. Nothing here uses the gate's readers."""

from layouts.common import NAMES, matrix, write
from layouts.kitti_like import kitti, waymo_kitti_format
from layouts.nuscenes import NUSCENES_NAMES, in_map, map_from_lidar, nuscenes_infos, nuscenes_tables
from layouts.own import cloud_file, custom
from layouts.waymo_parquet import waymo_v2

__all__ = ["NAMES", "NUSCENES_NAMES", "cloud_file", "in_map", "map_from_lidar", "matrix", "write"]

LAYOUTS = [
    *(("kitti", kitti, layout) for layout in ("text", "old", "1.1")),
    *(("nuscenes", nuscenes_infos, layout) for layout in ("old", "1.1")),
    ("nuscenes", nuscenes_tables, "tables"),
    *(("waymo", waymo_kitti_format, layout) for layout in ("old", "1.1", "1.4")),
    ("waymo", waymo_v2, "v2"),
    *(
        ("custom", custom, layout)
        for layout in ("bin", "npy", "pcd", "pcd-text", "ply", "ply-text")
    ),
]
