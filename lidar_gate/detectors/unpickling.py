"""Reads torch's checkpoint files without running code from them.

`weights_only=True` refuses what mmengine saves beside the weights, and before torch 2.4 it takes
no exceptions. Here only tensors are rebuilt, and every other class becomes an inert stand-in.
"""

import pickle
import tarfile
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from lidar_gate.errors import GateError

_REBUILT = {
    ("collections", "OrderedDict"),
    ("torch._utils", "_rebuild_tensor"),
    ("torch._utils", "_rebuild_tensor_v2"),
    ("torch._utils", "_rebuild_parameter"),
}


class _Inert(dict[Any, Any]):
    def __init__(self, *_args: object, **_kwargs: object) -> None:
        super().__init__()

    def _ignore(self, *_args: object) -> None:
        pass

    __setstate__ = append = extend = add = __call__ = _ignore
    __hash__ = object.__hash__  # type: ignore[assignment]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(module, name) if (module, name) in _REBUILT else _Inert


_PICKLE = SimpleNamespace(
    __name__="inert_pickle",
    Unpickler=_Unpickler,
    load=lambda file, **options: _Unpickler(file, **options).load(),
)


def load_inertly(path: Path) -> object:
    # torch would hand these two formats to loaders that do not go through the unpickler.
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.lower().endswith("constants.pkl") for name in archive.namelist()):
                raise GateError(f"{path}: a TorchScript program, not a checkpoint")
    elif tarfile.is_tarfile(path):
        raise GateError(f"{path}: a tar archive, not a checkpoint")
    return torch.load(path, map_location="cpu", pickle_module=_PICKLE, weights_only=False)
