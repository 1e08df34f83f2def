import numpy as np
from scipy.spatial.transform import Rotation

from layouts.common import POINTS_IN_BOX, matrix, moved


def parquet_component(folder, component, segment, rows, rows_per_group=3):
    import pyarrow
    from pyarrow import parquet

    name = {"lidar": "LiDAR", "vehicle_pose": "VehiclePose"}.get(component)
    name = name or f"LiDAR{component.removeprefix('lidar_').title()}"
    columns = {
        key if key.startswith("key.") else f"[{name}Component].{key}": [row[key] for row in rows]
        for key in rows[0]
    }
    (folder / component).mkdir(parents=True, exist_ok=True)
    path = folder / component / f"{segment}.parquet"
    parquet.write_table(pyarrow.table(columns), path, row_group_size=rows_per_group)


def range_image_columns(first, second=None):
    return {
        f"range_image_return{number}.{key}": None if image is None else value(image)
        for number, image in enumerate([first, second], start=1)
        for key, value in (
            ("values", lambda x: np.float32(x).ravel()),
            ("shape", lambda x: list(x.shape)),
        )
    }


def waymo_v2(root, frames, _layout=None):
    """Each point gets the next pixel, and a pose for it that brings its ray to the point."""
    rng, height, width = np.random.default_rng(0), 16, 2000
    vehicle_from_laser = matrix(Rotation.from_euler("z", 0.4), [1.4, 0, 2.2])
    beams = np.sort(rng.uniform(-0.3, 0.04, height))
    components = {name: [] for name in ("lidar", "lidar_pose", "lidar_box", "vehicle_pose")}
    for number, frame in enumerate(frames):
        world_from_vehicle = matrix(Rotation.from_euler("ZYX", [number, 0.02, -0.01]), [30, -20, 5])
        pixel, key = np.arange(len(frame.cloud)), {"key.frame_timestamp_micros": 10**15 + number}
        range_m, up = rng.uniform(5, 40, len(pixel)), beams[::-1][pixel // width]
        around = ((width - pixel % width - 0.5) / width * 2 - 1) * np.pi - 0.4
        rays = Rotation.from_euler("ZY", np.column_stack([around, -up])).apply([1, 0, 0])
        angles = rng.uniform(-1, 1, (len(pixel), 3))
        turned = Rotation.from_euler("ZYX", angles[:, ::-1]).apply(
            moved(vehicle_from_laser, rays * range_m[:, None])
        )
        image, poses = np.full((height * width, 4), -1.0), np.zeros((height * width, 6))
        image[pixel, :3] = np.column_stack([range_m, frame.cloud[:, 3], 0 * range_m])
        poses[pixel] = np.column_stack(
            [angles, moved(world_from_vehicle, frame.cloud[:, :3]) - turned]
        )
        top = {**key, "key.laser_name": 1}
        components["lidar"].append(top | range_image_columns(image.reshape(height, width, 4)))
        components["lidar_pose"].append(top | range_image_columns(poses.reshape(height, width, 6)))
        components["vehicle_pose"].append(
            {**key, "world_from_vehicle.transform": world_from_vehicle.ravel()}
        )
        fields = [f"box.{part}.{axis}" for part in ("center", "size") for axis in "xyz"] + [
            "box.heading"
        ]
        for box, label in zip(frame.boxes.tolist(), frame.labels, strict=True):
            facts = {"type": (1, 2, 4)[label], "num_lidar_points_in_box": POINTS_IN_BOX}
            facts["difficulty_level.detection"] = 2 if label else None
            components["lidar_box"].append(key | dict(zip(fields, box, strict=True)) | facts)
    components["lidar_calibration"] = [
        {
            "key.laser_name": 1,
            "extrinsic.transform": vehicle_from_laser.ravel(),
            "beam_inclination.min": -0.3,
            "beam_inclination.max": 0.04,
            "beam_inclination.values": beams,
        }
    ]
    for component, rows in components.items():
        parquet_component(root / "validation", component, "123_4_5", rows)
