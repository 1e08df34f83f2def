"""Small fixed tensors, made once for each device. Every copy to a GPU waits for its queued work."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor


def constant(values: tuple[Any, ...], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """As `like.new_tensor`, but shared, so never change it in place."""
    return _made(values, like.device, dtype or like.dtype)


def chosen_columns(rows: Tensor, columns: tuple[int, ...]) -> Tensor:
    return rows.index_select(-1, constant(columns, rows, torch.long))


@lru_cache(maxsize=4096)
def _made(values: tuple[Any, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    # One made under a caller's inference_mode could never take part in a gradient.
    with torch.inference_mode(False):
        return torch.tensor(values, device=device, dtype=dtype)
