"""A strip of tiles gives what dense layers give on the same cells of the grid."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from lidar_gate.detectors.nets import layers, strips, winograd
from lidar_gate.detectors.nets.layers import cell_rows
from lidar_gate.detectors.nets.network import Network
from lidar_gate.detectors.nets.windows import Squares, Windows
from lidar_gate.detectors.specs import Grid
from lidar_gate.detectors.variants import VARIANTS

GRID = Grid((0, 0, 0), (44, 36, 1), (1, 1, 1), 1, 1)


def always_strips():
    return patch.object(strips, "_GATHER_WIDTH", -1e6)


@pytest.mark.parametrize("onednn", [True, False])
@pytest.mark.parametrize(("step", "stride"), [(1, 1), (2, 1), (4, 1), (1, 2), (2, 2)])
@given(seed=st.integers(0, 10**6))
def test_a_convolution_equals_conv2d_on_the_masked_map(onednn, step, stride, seed):
    torch.manual_seed(seed)
    centres_m = np.random.default_rng(seed).uniform(0, 1, (4, 2)) * GRID.max_m[:2]
    squares = Squares.around(centres_m, GRID, 4, 12)
    with always_strips():
        strip = strips.strip_if_cheaper(Windows.over(squares, torch.zeros(4).long()), squares, 1)

    def cells_on(step):
        """The covered cells of a map, and their rows in the strip."""
        y, x = torch.from_numpy(np.kron(strip.covered, np.ones((4 // step,) * 2))).nonzero().T
        return y, x, strip.place(x, y, step)[0]

    conv, (y, x, rows) = torch.nn.Conv2d(3, 5, 3, stride, 1).requires_grad_(False), cells_on(step)
    features = torch.randn(1, 3, *(n // step for n in strip.size[::-1]), requires_grad=True)
    dense = torch.zeros(36 // step, 44 // step, 3).index_put((y, x), cell_rows(features)[rows])
    y, x, rows = cells_on(step * stride)
    wanted = conv(dense.permute(2, 0, 1))[:, y, x].T
    with (
        patch.object(layers.mkldnn, "is_available", lambda: onednn),
        patch.object(winograd, "_CPU_BLOCK_SQUARES", 20),
    ):
        with strip.joined():
            ours = cell_rows(conv(features))[rows]
        pull = torch.randn_like(wanted)
        gradients = [torch.autograd.grad(each, features, pull)[0] for each in (ours, wanted)]
    torch.testing.assert_close(ours, wanted)
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(
    "name",
    ["pointpillars/demo", "centerpoint/demo", "pillarnest/demo", "pointpillars/nuscenes-fpn"],
)
def test_a_strip_of_everything_gives_the_boxes_and_gradient_of_the_whole_grid(name, device):
    torch.manual_seed(0)
    variant = VARIANTS[name]
    if not variant.is_demo:
        small = replace(variant.grid, min_m=(0, -16, -5), max_m=(32, 16, 3))
        variant = replace(variant, grid=small)
    network = Network(variant).freeze()
    for module in network.modules():
        if getattr(module, "out_channels", 0) in (1, 2) and module.bias is not None:
            module.bias.fill_(1.0)
    boxes = torch.tensor([[12.0, -9, -1], [13.5, -7, -1], [variant.grid.min_m[0] + 1, 10, -1]])
    cloud = torch.rand(600, 5)
    cloud[:, :3] = 3 * cloud[:, :3] + boxes.repeat(200, 1) - 1.5

    network, boxes, cloud = (each.to(device) for each in (network, boxes, cloud))

    def look():
        windows = network.windows(boxes, torch.tensor([0, 1, 0], device=device), 1 << 20)
        with torch.device("meta"), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            found = network.glimpse(cloud.requires_grad_(), windows)
        return *found, torch.autograd.grad(found.scores.sum(), cloud)[0]

    with patch.object(strips, "_GATHER_WIDTH", 1e9):
        whole = look()
    with always_strips():
        ours = look()
    torch.testing.assert_close(ours[1], whole[1])
    # Scores that differ by rounding alone may come in another order.
    assert torch.cdist(ours[0], whole[0]).amin(dim=1).median() < 1e-2
    assert functional.cosine_similarity(ours[3].flatten(), whole[3].flatten(), 0, 1e-30) > 0.99
