import json
import pickle
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from layouts.common import matrix, moved, write

NUSCENES_NAMES = ("car", "pedestrian", "bicycle")
CATEGORIES = ("vehicle.car", "human.pedestrian.adult", "vehicle.bicycle")
EGO_FROM_LIDAR = Rotation.from_euler("ZYX", [-np.pi / 2, 0.01, 0.006]), np.array([0.9, 0, 1.8])


def wxyz(turn):
    return np.roll(turn.as_quat(), 1).tolist()


def _ego(tick):
    return Rotation.from_euler("ZYX", [0.3 + 0.02 * tick, 0.004, -0.003]), np.array(
        [400 + tick, 1100 - tick / 3, 0]
    )


def map_from_lidar(tick):
    return matrix(*_ego(tick)) @ matrix(*EGO_FROM_LIDAR)


def in_map(tick, boxes):
    """As the tables and result files hold a box."""
    pose = map_from_lidar(tick)
    return [
        {
            "translation": moved(pose, box[:3]).tolist(),
            "size": box[[4, 3, 5]].tolist(),
            "rotation": wxyz(Rotation.from_matrix(pose[:3, :3]) * Rotation.from_euler("z", box[6])),
        }
        for box in np.array(boxes, float)
    ]


def _scan_file(root, tick, cloud, is_key):
    name = f"{'samples' if is_key else 'sweeps'}/LIDAR_TOP/{tick}.pcd.bin"
    write(
        root / name,
        np.float32(np.pad(cloud * [1, 1, 1, 255], ((0, 0), (0, 1)), constant_values=7)).tobytes(),
    )
    return name


def nuscenes_tables(root, frames, _layout=None, sweeps=0, categories=CATEGORIES, attributes=None):
    """One scene. The nth box of each frame is one instance, if it keeps its class."""
    tables = {
        name: [] for name in ("sample", "sample_data", "ego_pose", "sample_annotation", "instance")
    }
    last = {}
    for tick in range(len(frames) * (1 + sweeps)):
        number, is_key = tick // (1 + sweeps), tick % (1 + sweeps) == sweeps
        frame, time = frames[number], 10**15 + 500_000 * tick // (1 + sweeps)
        turn, shift = _ego(tick)
        tables["ego_pose"].append(
            {
                "token": f"e{tick}",
                "timestamp": time,
                "rotation": wxyz(turn),
                "translation": shift.tolist(),
            }
        )
        tables["sample_data"].append(
            {
                "token": f"d{tick}",
                "sample_token": f"s{number}",
                "ego_pose_token": f"e{tick}",
                "calibrated_sensor_token": "mount",
                "timestamp": time,
                "is_key_frame": is_key,
                "filename": _scan_file(root, tick, frame.cloud[:: 1 if is_key else 9], is_key),
                "prev": f"d{tick - 1}" * (tick > 0),
                "next": "",
            }
        )
        if not is_key:
            continue
        tables["sample"].append(
            {"token": f"s{number}", "timestamp": time, "scene_token": "scene", "prev": ""}
        )
        for place, (box, label) in enumerate(
            zip(in_map(tick, frame.boxes), frame.labels, strict=True)
        ):
            token, instance = f"a{number}-{place}", f"i{place}-{label}"
            row = box | {
                "token": token,
                "sample_token": f"s{number}",
                "instance_token": instance,
                "attribute_tokens": attributes(categories[label]) if attributes else [],
                "num_lidar_pts": place % 9,
                "num_radar_pts": place % 2,
                "prev": "",
                "next": "",
            }
            if instance in last:
                last[instance]["next"], row["prev"] = token, last[instance]["token"]
            else:
                tables["instance"].append({"token": instance, "category_token": categories[label]})
            last[instance] = row
            tables["sample_annotation"].append(row)
    used = {name for row in tables["sample_annotation"] for name in row["attribute_tokens"]}
    mount = {"rotation": wxyz(EGO_FROM_LIDAR[0]), "translation": EGO_FROM_LIDAR[1].tolist()}
    tables |= {
        "category": [{"token": name, "name": name} for name in categories],
        "attribute": [{"token": name, "name": name} for name in used],
        "scene": [{"token": "scene", "name": "scene-0103", "log_token": "log"}],
        "sensor": [{"token": "top", "channel": "LIDAR_TOP", "modality": "lidar"}],
        "calibrated_sensor": [{"token": "mount", "sensor_token": "top", **mount}],
        "log": [{"token": "log"}],
        "map": [{"token": "map", "log_tokens": ["log"], "filename": "map.png"}],
        "visibility": [],
    }
    write(root / "map.png", b"")
    for name, rows in tables.items():
        write(root / f"v1.0-mini/{name}.json", json.dumps(rows, indent=0))


def nuscenes_infos(root, frames, layout):
    old, new = [], []
    for tick, frame in enumerate(frames):
        file, boxes = _scan_file(root, tick, frame.cloud, True), frame.boxes.astype(float)
        old.append(
            {
                "token": f"s{tick}",
                "lidar_path": f"./data/nuscenes/{file}",
                "timestamp": 500_000 * tick,
                "sweeps": [],
                "gt_names": np.array(NUSCENES_NAMES)[frame.labels],
                "gt_boxes": np.column_stack(
                    [boxes[:, [0, 1, 2, 4, 3, 5]], -boxes[:, 6] - np.pi / 2]
                ),
                "gt_velocity": np.full((len(boxes), 2), np.nan),
                "valid_flag": np.ones(len(boxes), bool),
                "lidar2ego_rotation": wxyz(EGO_FROM_LIDAR[0]),
                "lidar2ego_translation": EGO_FROM_LIDAR[1],
                "ego2global_rotation": wxyz(_ego(tick)[0]),
            }
        )
        new.append(
            {
                "token": f"s{tick}",
                "timestamp": tick / 2,
                "ego2global": matrix(*_ego(tick)).tolist(),
                "lidar_points": {
                    "lidar_path": Path(file).name,
                    "lidar2ego": matrix(*EGO_FROM_LIDAR).tolist(),
                },
                "instances": [
                    {
                        "bbox_3d": box,
                        "bbox_label_3d": n,
                        "bbox_3d_isvalid": True,
                        "velocity": [np.nan] * 2,
                    }
                    for box, n in zip(boxes.tolist(), frame.labels, strict=True)
                ],
            }
        )
    metainfo = {"categories": {name: label for label, name in enumerate(NUSCENES_NAMES)}}
    infos = {"infos": old} if layout == "old" else {"metainfo": metainfo, "data_list": new}
    write(root / "nuscenes_infos_val.pkl", pickle.dumps(infos))
