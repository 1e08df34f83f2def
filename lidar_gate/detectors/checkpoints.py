"""Reading a built-in network's weights, strictly and without running code from the file."""

import pickle
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from lidar_gate.errors import GateError


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise GateError(
            f"{path}: not a file of plain tensors, and no pickled code is ever run. "
            "Save its state_dict alone, with torch.save or as .safetensors"
        ) from None
    except Exception as error:
        raise GateError(f"{path}: not a readable checkpoint ({error})") from None
    weights = stored.get("state_dict", stored) if isinstance(stored, Mapping) else None
    if not isinstance(weights, Mapping) or not all(map(torch.is_tensor, weights.values())):
        raise GateError(f"{path}: holds no state_dict")
    return {str(key).removeprefix("module."): value for key, value in weights.items()}


def load_weights(network: nn.Module, path: Path, variant: str) -> None:
    weights, wanted = read_weights(path), network.state_dict()
    misfits = {
        "missing": [key for key in wanted if key not in weights],
        "unexpected": [key for key in weights if key not in wanted],
        "of another shape": [
            key for key in wanted if key in weights and weights[key].shape != wanted[key].shape
        ],
    }
    if any(misfits.values()):
        found = [f"{len(keys)} {how}, such as {keys[0]}" for how, keys in misfits.items() if keys]
        raise GateError(f"{path} does not fit {variant}. Keys: {'; '.join(found)}")
    network.load_state_dict(weights)
