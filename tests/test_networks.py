"""The built-in networks' parts, and what all of them promise."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import lidar_gate
from lidar_gate.datasets.simulated.dataset import Simulated
from lidar_gate.detectors.nets import backbones, sparse_conv
from lidar_gate.detectors.nets.network import Network
from lidar_gate.detectors.nets.sparse_conv import Sites, SparseConv, Window
from lidar_gate.detectors.nets.voxels import voxelise
from lidar_gate.detectors.specs import ConvNextSpec, Grid
from lidar_gate.detectors.variants import VARIANTS

DEMOS = ["pointpillars", "pillarnest", "centerpoint", "focalformer3d"]


def simulated(number):
    return torch.from_numpy(Simulated(None, "val").read(f"val-{number:05}").cloud)


@given(st.integers(0, 10**6), st.integers(0, 80))
def test_voxels_keep_their_first_points_and_clouds_their_first_voxels(seed, count):
    grid = Grid((0, 0, 0), (3, 2, 2), (1, 1, 1), points_per_voxel=3, max_voxels=7)
    cloud = np.random.default_rng(seed).uniform(-0.3, [3.3, 2.3, 2.3], (count, 3)).astype("f4")
    wanted = {}
    for point in cloud.tolist():
        x, y, z = np.floor(point).astype(int).tolist()
        if 0 <= x < 3 and 0 <= y < 2 and 0 <= z < 2 and ((0, z, y, x) in wanted or len(wanted) < 7):
            wanted[0, z, y, x] = [*wanted.get((0, z, y, x), []), point][:3]
    voxels = voxelise([torch.from_numpy(cloud)], grid)
    cells = enumerate(voxels.cells.tolist())
    assert {tuple(cell): voxels.points[voxels.voxel == n].tolist() for n, cell in cells} == wanted


@pytest.mark.parametrize(
    "window",
    [
        None,
        Window(stride=(2, 2, 2)),
        Window(stride=(2, 2, 2), pad=(0, 1, 1)),
        Window((3, 1, 1), (2, 1, 1), (0, 0, 0)),
    ],
    ids=str,
)
@pytest.mark.parametrize("table_cells", [0, 10**6])
@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.05, 0.5]))
def test_sparse_convolution_equals_conv3d_forward_and_backward(window, table_cells, seed, density):
    torch.manual_seed(seed)
    active, shape = torch.rand(2, 6, 7, 8) < density, window or Window()
    sites, conv = Sites(active.nonzero(), (6, 7, 8), 2), SparseConv(3, 4, shape.kernel).double()
    features = torch.randn(len(sites.cells), 3, dtype=torch.double, requires_grad=True)
    outputs = sites.reached_by(window) if window else sites
    with patch.object(sparse_conv, "_MAX_TABLE_CELLS", table_cells):
        ours = conv(features, sites.wire(outputs, shape))

    dense = features.new_zeros(2, 6, 7, 8, 3).index_put((active,), features).permute(0, 4, 1, 2, 3)
    dense = functional.conv3d(
        dense, conv.weight.permute(4, 3, 0, 1, 2), None, shape.stride, shape.pad
    )
    if window:
        ones = torch.ones(1, 1, *shape.kernel)
        active = (
            functional.conv3d(active[:, None].float(), ones, None, shape.stride, shape.pad)[:, 0]
            > 0
        )
    wanted = dense.permute(0, 2, 3, 4, 1)[active]
    assert torch.equal(outputs.cells, active.nonzero())
    torch.testing.assert_close(ours, wanted)
    pull, inputs = torch.randn_like(wanted), (features, conv.weight)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, pull) for y in (ours, wanted)))


def test_a_wide_and_long_sparse_convolution_equals_conv3d():
    torch.manual_seed(0)
    active, conv = torch.rand(1, 4, 40, 50) < 0.7, SparseConv(64, 64)
    dense = torch.randn(1, 4, 40, 50, 64) * active[..., None]
    wanted = functional.conv3d(dense.movedim(4, 1), conv.weight.permute(4, 3, 0, 1, 2), padding=1)
    ours = conv(dense[active], Sites(active.nonzero(), (4, 40, 50), len(active)).submanifold)
    torch.testing.assert_close(ours, wanted.movedim(1, 4)[active])


def test_recomputing_a_large_convnext_block_gives_the_same_gradient(monkeypatch):
    backbone = backbones.ConvNext(ConvNextSpec((4, 4, 4), (1, 1, 1))).requires_grad_(False)
    canvas = torch.randn(1, 4, 16, 16, requires_grad=True)
    wanted = torch.autograd.grad(backbone(canvas)[-1][:, 0].sum(), canvas)
    monkeypatch.setattr(backbones, "_MAX_KEPT_VALUES", 0)
    torch.testing.assert_close(
        torch.autograd.grad(backbone(canvas)[-1][:, 0].sum(), canvas), wanted
    )


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_is_differentiable_down_to_the_points(name):
    """On a corner of its own grid, so that the full-size ones are quick."""
    torch.manual_seed(0)
    variant = VARIANTS[name]
    low, cells = variant.grid.min_m, 192 if variant.sparse else 32
    high = (*(low[i] + cells * variant.grid.voxel_m[i] for i in range(2)), variant.grid.max_m[2])
    network = Network(replace(variant, grid=replace(variant.grid, max_m=high))).freeze()
    cloud = torch.rand(500, 5)
    cloud[:, :3] = torch.tensor(low) + cloud[:, :3] * (torch.tensor(high) - torch.tensor(low))
    (found,) = network.candidates([cloud.requires_grad_()])
    (gradient,) = torch.autograd.grad(found.scores.sum(), cloud)
    assert gradient.isfinite().all()
    assert gradient[:, :3].any(dim=0).all()
    assert len(network.predict([cloud.detach()])[0].scores)


@pytest.mark.parametrize("name", DEMOS)
def test_the_gradient_is_the_slope_of_the_scores(name):
    network, cloud = lidar_gate.load_detector(name).double(), simulated(0).double()

    def confidence(points):
        (found,) = network.candidates([points])
        return found.scores[found.scores > 0.3].sum()

    (gradient,) = torch.autograd.grad(confidence(cloud.requires_grad_()), cloud)
    step = 1e-8 * gradient / gradient.abs().max()
    with torch.no_grad():
        rise = confidence(cloud + step) - confidence(cloud - step)
    assert float(rise) == pytest.approx(2 * float((gradient * step).sum()), rel=0.02)


@pytest.mark.parametrize("name", DEMOS)
def test_a_frames_boxes_do_not_depend_on_its_batch_or_the_default_device(name):
    clouds = [simulated(0), torch.zeros(0, 4), simulated(1)]
    alone = [lidar_gate.load_detector(name).predict([cloud])[0].on_host() for cloud in clouds]
    with torch.device("meta"):
        network = lidar_gate.load_detector(name)
        together = [found.on_host() for found in network.predict(clouds)]
        assert len(network.candidates(clouds)) == 3
    assert [len(each.above(0.15).scores) > 0 for each in alone] == [True, False, True]
    for one, other in zip(alone, together, strict=True):
        assert one.above(0.15).equals_within(1e-3, other.above(0.15))


@pytest.mark.cuda
@pytest.mark.parametrize("name", DEMOS)
def test_a_gpu_gives_the_cpus_boxes(name, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    cpu, gpu = (
        lidar_gate.load_detector(name, device=device).predict([simulated(0).to(device)])[0]
        for device in ("cpu", "cuda")
    )
    assert cpu.on_host().above(0.15).equals_within(1e-2, gpu.on_host().above(0.15))
