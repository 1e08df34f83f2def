from pathlib import Path

import numpy as np

from layouts.common import NAMES, standing, words, write


def cloud_file(path, cloud, layout):
    """`layout` is the suffix, with `-text` for the ASCII form."""
    names, is_text = ("x", "y", "z", "intensity"), layout.endswith("-text")
    body = "".join(f"{words(point)}\n" for point in cloud).encode() if is_text else cloud.tobytes()
    head = []
    if layout.startswith("pcd"):
        head = ["# .PCD v0.7", "VERSION 0.7", f"FIELDS {' '.join(names)}", "SIZE 4 4 4 4"]
        head += ["TYPE F F F F", "COUNT 1 1 1 1", f"WIDTH {len(cloud)}", "HEIGHT 1"]
        head += [
            "VIEWPOINT 0 0 0 1 0 0 0",
            f"POINTS {len(cloud)}",
            f"DATA {'ascii' if is_text else 'binary'}",
        ]
    if layout.startswith("ply"):
        head = ["ply", f"format {'ascii' if is_text else 'binary_little_endian'} 1.0"]
        head += [
            f"element vertex {len(cloud)}",
            *(f"property float {n}" for n in names),
            "end_header",
        ]
    path = Path(f"{path}.{layout[:3]}")
    write(path, "".join(f"{line}\n" for line in head).encode() + body)
    if layout == "npy":
        np.save(path, cloud)
    return path


def custom(root, frames, layout="bin"):
    ids = [f"déjà vu {number // 2}_{number % 2}" for number in range(len(frames))]
    for frame_id, frame in zip(ids, frames, strict=True):
        cloud_file(root / "points" / frame_id, frame.cloud, layout)
        rows = zip(standing(frame), frame.labels, strict=True)
        lines = [f"{words(box)} {NAMES[label]}\n" for box, label in rows]
        write(root / f"labels/{frame_id}.txt", "".join(["# x y z dx dy dz yaw class\n", *lines]))
    write(root / "ImageSets/val.txt", "\n".join(ids))
