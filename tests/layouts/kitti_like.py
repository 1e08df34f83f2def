import pickle

import numpy as np

from layouts.common import NAMES, POINTS_IN_BOX, moved, standing, words, write

CAMERA_FROM_LIDAR = np.array([[0, -1, 0, 0.1], [0, 0, -1, -0.08], [1, 0, 0, -0.3], [0, 0, 0, 1]])
# So wide a lens that it sees all of a simulated scan.
PROJECTION = np.array([[300, 0, 621, 0], [0, 300, 150, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]])


def _camera_rows(frame):
    boxes = standing(frame)
    floor = moved(CAMERA_FROM_LIDAR, boxes[:, :3])
    return np.column_stack([floor, boxes[:, [3, 5, 4]], -boxes[:, 6] - np.pi / 2])


def _camera_infos(frames, ids, layout, camera):
    old, new, names = [], [], NAMES[::-1]
    for frame_id, frame in zip(ids, frames, strict=True):
        rows, count = _camera_rows(frame), len(frame.labels)
        calibration = {"R0_rect": np.eye(4), "Tr_velo_to_cam": CAMERA_FROM_LIDAR, "P2": PROJECTION}
        old.append(
            {
                "image": {"image_idx": int(frame_id)},
                "point_cloud": {"velodyne_path": f"training/velodyne/{frame_id}.bin"},
                "calib": calibration,
                "annos": {
                    "name": np.array(NAMES)[frame.labels],
                    "location": rows[:, :3],
                    "dimensions": rows[:, 3:6],
                    "rotation_y": rows[:, 6],
                    "truncated": np.zeros(count),
                    "occluded": np.zeros(count),
                    "bbox": np.tile([0, 0, 50, 50], (count, 1)),
                    "num_points_in_gt": np.full(count, POINTS_IN_BOX),
                },
            }
        )
        image = {"cam2img": PROJECTION.tolist(), "lidar2cam": CAMERA_FROM_LIDAR.tolist()}
        rest = {
            "truncated": 0,
            "occluded": 0,
            "bbox": [0, 0, 50, 50],
            "num_lidar_pts": POINTS_IN_BOX,
        }
        instances = [
            {"bbox_3d": row.tolist(), "bbox_label_3d": names.index(NAMES[label]), **rest}
            for row, label in zip(rows, frame.labels, strict=True)
        ]
        dont_care = {"bbox_3d": [-1000] * 3 + [-1] * 3 + [-10], "bbox_label_3d": -1, **rest}
        lidar = {"lidar_path": f"{frame_id}.bin"}
        new.append(
            {"lidar_points": lidar, "images": {camera: image}, "instances": [*instances, dont_care]}
        )
    categories = {name: label for label, name in enumerate(names)} | {"DontCare": -1}
    metainfo = {"categories": categories, "info_version": "1.1"}
    return pickle.dumps(old if layout == "old" else {"metainfo": metainfo, "data_list": new})


def kitti(root, frames, layout):
    ids = [f"{number:06}" for number in range(len(frames))]
    clouds = "velodyne" if layout == "text" else "velodyne_reduced"
    matrices = {"P2": PROJECTION[:3], "R0_rect": np.eye(3), "Tr_velo_to_cam": CAMERA_FROM_LIDAR[:3]}
    for frame_id, frame in zip(ids, frames, strict=True):
        write(root / f"training/{clouds}/{frame_id}.bin", frame.cloud.tobytes())
        if layout == "text":
            rows = _camera_rows(frame)[:, [4, 5, 3, 0, 1, 2, 6]]
            lines = [
                f"{NAMES[n]} 0 0 0 0 0 50 50 {words(r)}"
                for n, r in zip(frame.labels, rows, strict=True)
            ]
            write(root / f"training/label_2/{frame_id}.txt", "\n".join(lines))
            lines = [f"{name}: {words(values.flat)}" for name, values in matrices.items()]
            write(root / f"training/calib/{frame_id}.txt", "\n".join(lines))
    if layout == "text":
        write(root / "ImageSets/val.txt", "\n".join(ids))
    else:
        write(root / "kitti_infos_val.pkl", _camera_infos(frames, ids, layout, "CAM2"))


def waymo_kitti_format(root, frames, layout):
    root, ids = root / "kitti_format", [f"1{n // 2:03}{n % 2:03}" for n in range(len(frames))]
    listed = []
    for frame_id, frame in zip(ids, frames, strict=True):
        cloud = np.pad(frame.cloud, ((0, 0), (0, 2)), constant_values=(0, 0.5))
        write(root / f"training/velodyne/{frame_id}.bin", cloud.tobytes())
        instances = [
            {"bbox_3d": box.tolist(), "bbox_label_3d": int(label), "num_lidar_pts": POINTS_IN_BOX}
            for box, label in zip(standing(frame), frame.labels, strict=True)
        ]
        listed.append({"lidar_points": {"lidar_path": f"{frame_id}.bin"}, "instances": instances})
    latest = pickle.dumps({"metainfo": {"info_version": "mmdet3d_v1.4"}, "data_list": listed})
    infos = latest if layout == "1.4" else _camera_infos(frames, ids, layout, "CAM_FRONT")
    write(root / "waymo_infos_val.pkl", infos)
