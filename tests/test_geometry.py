import math

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from shapely import affinity

from lidar_gate.geometry.boxes import locate_points
from lidar_gate.geometry.iou import iou_3d, iou_bev, iou_matrix
from lidar_gate.geometry.matching import ScoredBoxes, match_by_centre
from lidar_gate.geometry.neighbours import Neighbours
from lidar_gate.geometry.nms import rotated_nms

seeds = st.integers(0, 10**6)


def random_boxes(rng, count, spread_m=3.0):
    low, high = [-spread_m, -spread_m, -1, 0.3, 0.3, 0.3, -7], [spread_m, spread_m, 1, 5, 3, 2, 7]
    return torch.tensor(rng.uniform(low, high, (count, 7)))


def polygon(box):
    x, y, _, length, width, _, yaw = box.tolist()
    shape = shapely.box(-length / 2, -width / 2, length / 2, width / 2)
    return affinity.translate(affinity.rotate(shape, yaw, (0, 0), use_radians=True), x, y)


def shapely_iou(a, b):
    height = max(0, min(a[2] + a[5] / 2, b[2] + b[5] / 2) - max(a[2] - a[5] / 2, b[2] - b[5] / 2))
    shared = polygon(a).intersection(polygon(b)).area * height
    return float(shared / (a[3:6].prod() + b[3:6].prod() - shared))


@given(seeds)
def test_iou_agrees_with_shapely(seed):
    rng = np.random.default_rng(seed)
    a, b = random_boxes(rng, 5), random_boxes(rng, 4)
    wanted = [[shapely_iou(each, other) for other in b] for each in a]
    np.testing.assert_allclose(iou_matrix(a, b), wanted, atol=1e-9)
    np.testing.assert_allclose(iou_matrix(a.float(), b.float()), wanted, atol=1e-5)


FIELD_BOX = (-49.3915, 17.5002, 6.41644, 2.78625, 3.13511)
LARGE_BOX = (0, 0, 180.6422271729, 136.3633728027, 0.9559648633)


@pytest.mark.parametrize(("dtype", "allowed"), [(torch.float64, 1e-6), (torch.float32, 1e-4)])
@pytest.mark.parametrize(
    ("a", "b", "wanted"),
    [
        (FIELD_BOX, FIELD_BOX, 1),
        (LARGE_BOX, LARGE_BOX, 1),
        ((0, 0, 4, 2, 0), (4, 0, 4, 2, 0), 0),
        ((0, 0, 4, 2, math.pi), (0, 0, 4, 2, -math.pi), 1),
        ((0, 0, 2, 2, 0), (0, 0, 2, 2, math.pi / 4), 2**-0.5),
        ((0, 0, 0, 0, 0), (0, 0, 0, 0, 0), 0),
        ((0, 0, 0, 0, 0), (0, 0, 4, 2, 0), 0),
        ((1e5, 1e5, 4, 2, 0), (100001, 1e5, 4, 2, 0), 0.6),
    ],
)
def test_degenerate_pairs_have_the_right_iou_and_a_finite_gradient(a, b, wanted, dtype, allowed):
    rows = [[x, y, 0, length, width, 1, yaw] for x, y, length, width, yaw in (a, b)]
    boxes = torch.tensor(rows, dtype=dtype, requires_grad=True)
    for iou in (iou_bev, iou_3d):
        both_ways = iou(boxes, boxes.flip(0))
        assert both_ways.tolist() == pytest.approx([wanted] * 2, abs=allowed)
        assert torch.autograd.grad(both_ways.sum(), boxes)[0].isfinite().all()


def test_iou_is_differentiable_in_all_seven_values():
    rng = np.random.default_rng(0)
    a, b = (random_boxes(rng, 20, spread_m=1).requires_grad_() for _ in range(2))
    assert torch.autograd.gradcheck(iou_3d, (a, b))
    for gradient in torch.autograd.grad(iou_3d(a, b).sum(), (a, b)):
        assert (gradient.abs().amax(dim=0) > 1e-3).all()


@given(seeds, st.sampled_from([0.01, 0.3]))
def test_nms_equals_the_greedy_loop(seed, max_iou):
    rng = np.random.default_rng(seed)
    boxes, groups = random_boxes(rng, 25, spread_m=5), torch.tensor(rng.integers(2, size=25))
    shapes, kept = list(map(polygon, boxes)), []
    for i, shape in enumerate(shapes):
        rivals = (shapes[j] for j in kept if groups[i] == groups[j])
        if all((shape & rival).area / (shape | rival).area <= max_iou for rival in rivals):
            kept.append(i)
    assert rotated_nms(boxes, max_iou, groups).nonzero()[:, 0].tolist() == kept


@given(seeds, st.integers(0, 12), st.integers(0, 12))
def test_matching_equals_the_greedy_loop(seed, detections, objects):
    rng = np.random.default_rng(seed)
    boxes, labels = random_boxes(rng, objects).numpy(), rng.integers(2, size=objects)
    found = ScoredBoxes(
        random_boxes(rng, detections).numpy(),
        -np.arange(detections),
        rng.integers(2, size=detections),
    )
    wanted = [-1] * objects
    for j, (box, label) in enumerate(zip(found.boxes, found.labels, strict=True)):
        free = [i for i in range(objects) if wanted[i] < 0 and labels[i] == label]
        gap, nearest = min(((math.dist(box[:2], boxes[i, :2]), i) for i in free), default=(9, 0))
        if gap < 2:
            wanted[nearest] = j
    assert match_by_centre(found, boxes, labels, 2.0).tolist() == wanted


@given(seeds)
def test_points_in_boxes_agree_with_shapely(seed):
    rng = np.random.default_rng(seed)
    boxes, xyz = random_boxes(rng, 4), rng.uniform([-4, -4, -1], [4, 4, 1], (300, 3))

    def inside(scale):
        scaled = boxes * torch.tensor([1, 1, 1, scale, scale, scale, 1])
        return np.array([
            shapely.contains_xy(polygon(b), *xyz.T[:2])
            & (abs(xyz[:, 2] - float(b[2])) < float(b[5]) / 2)
            for b in scaled
        ])  # fmt: skip

    membership = locate_points(torch.tensor(xyz), boxes)
    owned = membership.owner.numpy() >= 0
    assert membership.counts.tolist() == inside(1).sum(axis=1).tolist()
    assert (owned == inside(1).any(axis=0)).all()
    assert inside(1)[membership.owner.numpy()[owned], owned].all()
    assert ((membership.scale <= 0.8).numpy() == inside(0.8).any(axis=0)).all()


def test_chamfer_and_its_gradient_equal_those_of_the_full_matrix():
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.rand(n, 3, generator=generator).double().requires_grad_() for n in (70, 50))
    ours, full = Neighbours(b).chamfer_m2(a), torch.cdist(a, b).amin(dim=1).square().sum()
    torch.testing.assert_close(ours, full)
    torch.testing.assert_close(torch.autograd.grad(ours, (a, b)), torch.autograd.grad(full, (a, b)))
