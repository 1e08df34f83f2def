"""What stock mmdet3d lacks for an attack: gradients through voxels, and some ops on a CPU."""

import sys
from collections.abc import Sequence
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lidar_gate.errors import GateError


def voxelise(preprocessor: Any, clouds: Sequence[Tensor]) -> dict[str, Tensor]:
    """The stock voxeliser places each point's number, and the points are then gathered by it."""
    if preprocessor.voxel_type not in ("hard", "dynamic"):
        raise GateError(f"voxelisation of type {preprocessor.voxel_type!r} is not supported")
    # Number 0 is the row of zeros that fills an empty slot.
    points = nn.functional.pad(torch.cat(list(clouds)), (0, 0, 1, 0))
    numbers = torch.arange(len(points), device=points.device, dtype=torch.float32)
    numbered = torch.cat([points.detach()[:, :3], numbers[:, None]], dim=1)[1:]
    voxels = preprocessor.voxelize(list(numbered.split([len(cloud) for cloud in clouds])), None)
    index = voxels["voxels"][..., 3].long()
    return {**voxels, "voxels": points.index_select(0, index.flatten()).unflatten(0, index.shape)}


class WithoutDetach(TorchFunctionMode):
    """mmdet3d's heads detach their outputs before they decode them. Inside this, they cannot."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.detach:
            return args[0].clone()
        if func is Tensor.numpy:
            return args[0].detach().numpy()
        return func(*args, **(kwargs or {}))


def _scatter(points: Tensor, cells: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    """mmcv's DynamicScatter: voxels in rising order, without the points that are off the grid."""
    on_grid = (cells >= 0).all(dim=1)
    cells, voxel = cells[on_grid].unique(dim=0, return_inverse=True)
    points = points[on_grid]
    pooled = points.new_zeros(len(cells), points.shape[1])
    index = voxel[:, None].expand_as(points)
    return pooled.scatter_reduce(0, index, points, reduce, include_self=False), cells


def repair(model: nn.Module, device: torch.device) -> bool:
    """Mend this one model, and say whether it is right on one thread only."""
    one_thread = False
    for module in model.modules():
        kinds = {kind.__name__: kind.__module__ for kind in type(module).__mro__}
        if "DynamicSimpleVFE" in kinds and hasattr(type(module).forward, "__wrapped__"):
            # Its forward pass is decorated with no_grad.
            module.forward = MethodType(type(module).forward.__wrapped__, module)  # type: ignore[attr-defined]
        if device.type != "cpu":
            continue
        if "DynamicScatter" in kinds:
            module.forward = partial(_scatter, reduce="mean" if module.average_points else "amax")
        if "SparseConvolution" in kinds:
            if not kinds["SparseConvolution"].startswith("spconv"):
                raise GateError("mmcv's sparse convolution needs CUDA; on a CPU, install spconv 2")
            # spconv's backward pass asks for a CUDA stream even in its CPU build.
            if not torch.cuda.is_available():
                sys.modules["spconv.pytorch.ops"].get_current_stream = lambda: 0  # type: ignore[attr-defined]
            one_thread = True
    return one_thread
