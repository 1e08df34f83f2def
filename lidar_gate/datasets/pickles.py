"""Reads mmdet3d's info files, from numpy 1 or 2, without running code from them."""

import codecs
import io
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from lidar_gate.errors import GateError
from lidar_gate.files import read_bytes

MAX_INFO_BYTES = 4 << 30

# numpy's own reducers give these functions, wherever this version keeps them.
_ALLOWED = {
    ("numpy", "_reconstruct"): lambda *_: np.empty(0),
    ("numpy", "_frombuffer"): np.empty(1).__reduce_ex__(5)[0],
    ("numpy", "scalar"): np.float32(0).__reduce__()[0],
    # Only ever an argument of the first. Called, it could view any bytes as objects.
    ("numpy", "ndarray"): "ndarray",
    ("numpy", "dtype"): np.dtype,
    ("_codecs", "encode"): lambda text, _encoding: codecs.latin_1_encode(text)[0],
    ("__builtin__", "bytes"): lambda: b"",
    ("collections", "OrderedDict"): OrderedDict,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if allowed := _ALLOWED.get((module.partition(".")[0], name)):
            return allowed
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and no pickled code is run")


def read_pickle(path: Path) -> Any:
    data = read_bytes(path, MAX_INFO_BYTES)
    try:
        return _Unpickler(io.BytesIO(data)).load()
    except Exception as error:
        raise GateError(f"{path}: not a pickle of plain values and arrays: {error}") from None
