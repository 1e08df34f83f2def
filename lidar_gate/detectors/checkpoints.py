"""Reading weights as they were published, and loading them strictly."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from lidar_gate.detectors.unpickling import load_inertly
from lidar_gate.errors import GateError

Shapes = Mapping[str, tuple[int, ...]]

# The axes of a sparse weight in mmcv and spconv 1, in spconv 2, and in early spconv 2.
_SPARSE_LAYOUTS = ("zyxio", "ozyxi", "zyxoi")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    weights: Mapping[str, Tensor]
    meta: Mapping[str, Any]

    def fitted(self, wanted: Shapes) -> tuple[dict[str, Tensor], str | None]:
        """The weights with their sparse kernels laid out as wanted, and what still does not fit."""
        weights = _with_sparse_layout(self.weights, wanted)
        misfits = {
            # It counts training steps, and some exporters leave it out.
            "missing": [k for k in wanted if k not in weights and "num_batches_tracked" not in k],
            "unexpected": [key for key in weights if key not in wanted],
            "of another shape": [
                f"{key} is {tuple(weights[key].shape)} for {shape}"
                for key, shape in wanted.items()
                if key in weights and weights[key].shape != shape
            ],
        }
        found = [
            f"{len(keys)} {how} ({textwrap.shorten(', '.join(keys), 200, placeholder=' ...')})"
            for how, keys in misfits.items()
            if keys
        ]
        return weights, f"Keys: {'; '.join(found)}" if found else None


def read_checkpoint(path: Path) -> Checkpoint:
    stored: Any
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
                stored = {"state_dict": tensors, "meta": file.metadata()}
        else:
            stored = load_inertly(path)
    except GateError:
        raise
    except Exception as error:
        raise GateError(f"{path}: not a readable checkpoint; is it cut off? ({error})") from None
    stored = stored if isinstance(stored, Mapping) else {}
    weights, meta = stored.get("state_dict", stored), stored.get("meta")
    if not (
        isinstance(weights, Mapping) and weights and all(map(torch.is_tensor, weights.values()))
    ):
        raise GateError(f"{path}: holds no state_dict of tensors")
    if spoilt := [key for key, value in weights.items() if not value.isfinite().all()]:
        raise GateError(f"{path}: {spoilt[0]} holds values that are not finite")
    weights = {str(key).removeprefix("module."): value for key, value in weights.items()}
    return Checkpoint(path, weights, meta if isinstance(meta, Mapping) else {})


def _with_sparse_layout(weights: Mapping[str, Tensor], wanted: Shapes) -> dict[str, Tensor]:
    """One layout must fit the whole file, since a square kernel alone fits two."""
    sparse = [
        key
        for key, shape in wanted.items()
        if "middle_encoder" in key
        and len(shape) == 5
        and key in weights
        and weights[key].dim() == 5
    ]
    for source in _SPARSE_LAYOUTS:
        for target in _SPARSE_LAYOUTS[:2]:  # No model is built in the third.
            moved = {key: weights[key].permute(*map(source.index, target)) for key in sparse}
            if all(moved[key].shape == wanted[key] for key in sparse):
                return {**weights, **moved}
    return dict(weights)
