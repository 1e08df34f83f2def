import numpy as np

NAMES = ("Car", "Pedestrian", "Cyclist")
POINTS_IN_BOX = 9


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def matrix(turn, shift):
    return np.vstack([np.column_stack([turn.as_matrix(), shift]), [0, 0, 0, 1]])


def moved(pose, xyz):
    return xyz @ pose[:3, :3].T + pose[:3, 3]


def standing(frame):
    boxes = frame.boxes.astype(float)
    boxes[:, 2] -= boxes[:, 5] / 2
    return boxes


def words(values):
    return " ".join(map(repr, map(float, values)))
