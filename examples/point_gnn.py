"""An outside detector under the gate: Point-GNN for KITTI cars (Shi and Rajkumar, CVPR 2020).

    pytest --model examples/point_gnn.py:load --checkpoint car_auto_T0_train.npz \\
        --dataset kitti --data-root /data/kitti --ignore-classes Pedestrian,Cyclist \\
        --attack PA --attack PD --attack PB --attack LiD

The checkpoint is an .npz of the authors' T0 or T1 TensorFlow variables, under their own names.
The gate needs `load`, `classes`, `predict` and `candidates`. The rest is the network.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from lidar_gate import Detections
from lidar_gate.geometry.iou import iou_matrix
from lidar_gate.geometry.neighbours import Neighbours
from lidar_gate.geometry.nms import suppress

CUBE_M = 0.4
POINT_RADIUS_M = 1.0
GRAPH_RADIUS_M = 4.0
MEAN_LENGTH_HEIGHT_WIDTH_M = (3.88, 1.5, 1.63)
MIN_SCORE = 0.25
# Lower than MIN_SCORE, so that an attack can see an object that is about to come back.
MIN_CANDIDATE_SCORE = 0.05
STATE_WIDTH = 300
VERTICES_PER_BLOCK = 16


def load(checkpoint: Path | None, device: torch.device) -> "PointGnn":
    if checkpoint is None:
        raise ValueError("Point-GNN needs --checkpoint")
    with np.load(checkpoint) as arrays:
        return PointGnn({name: torch.from_numpy(arrays[name]) for name in arrays}).to(device)


class PointGnn(nn.Module):
    classes = ("Car",)

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.point = mlp(weights, "layer1/extract_vertex_features", last_relu=True)
        self.embed = mlp(weights, "layer1/combined_features", last_relu=True)
        # Empty for T0, which has no graph step.
        self.offset = mlp(weights, "layer2")
        self.edge = mlp(weights, "layer2/extract_vertex_features", last_relu=True)
        self.update = mlp(weights, "layer2/combined_features")
        self.classify = mlp(weights, "output/predictor/cls")
        self.side_on = mlp(weights, "output/predictor/loc/cls_1")
        self.end_on = mlp(weights, "output/predictor/loc/cls_2")
        # A car's boxes come from vertices on or beside it, so a search may leave out the rest.
        self.reach_m = 0.5 + POINT_RADIUS_M + (GRAPH_RADIUS_M if len(self.edge) else 0)
        if not len(self.point):
            raise ValueError("the checkpoint holds no Point-GNN weights")

    def candidates(self, clouds: Sequence[Tensor]) -> list[Detections]:
        return [self.vertex_boxes(cloud) for cloud in clouds]

    def predict(self, clouds: Sequence[Tensor]) -> list[Detections]:
        return [merge(found.where(found.scores > MIN_SCORE)) for found in self.candidates(clouds)]

    def vertex_boxes(self, cloud: Tensor) -> Detections:
        if not len(cloud):
            return Detections(cloud.new_zeros(0, 7), cloud[:, 0], cloud[:, 0].long())
        x, y, z, intensity = cloud.unbind(1)
        points_camera = torch.stack([-y, -z, x], dim=1)
        vertices = points_camera[choose_vertices(points_camera.detach())]
        senders = torch.cat([intensity[:, None], points_camera], dim=1)
        receivers = nn.functional.pad(vertices, (1, 0))
        edges = Edges(vertices, points_camera, POINT_RADIUS_M)
        state = self.embed(MaxPool.apply(self.point, edges, senders, receivers))
        if len(self.edge):
            state = state + self.graph_step(state, vertices)

        scores = self.classify(state).softmax(dim=1)[:, 1:3]
        vertex, end_on = (scores > MIN_CANDIDATE_SCORE).nonzero().unbind(1)
        state = state[vertex]
        codes = torch.where(end_on[:, None] == 1, self.end_on(state), self.side_on(state))
        mean_m = codes.new_tensor(MEAN_LENGTH_HEIGHT_WIDTH_M)
        right, down, forward = (vertices[vertex] + codes[:, :3] * mean_m).unbind(1)
        length, height, width = (codes[:, 3:6].exp() * mean_m).unbind(1)
        yaw = -codes[:, 6] * math.pi / 4 - (end_on + 1) * math.pi / 2
        boxes = torch.stack([forward, -right, height / 2 - down, length, width, height, yaw], dim=1)
        return Detections(boxes, scores[vertex, end_on], torch.zeros_like(vertex))

    def graph_step(self, state: Tensor, vertices: Tensor) -> Tensor:
        # The first layer is linear, so each end of an edge can pass through it on its own.
        first = cast(nn.Linear, self.edge[0])
        senders = first(torch.cat([state, vertices], dim=1))
        receivers = (vertices + self.offset(state)) @ first.weight[:, -3:].T
        edges = Edges(vertices, vertices, GRAPH_RADIUS_M)
        return self.update(MaxPool.apply(self.edge[1:], edges, senders, receivers))


def mlp(weights: dict[str, Tensor], scope: str, last_relu: bool = False) -> nn.Sequential:
    layers: list[nn.Module] = []
    name = f"{scope}/fully_connected"
    while f"{name}/weights" in weights:
        inputs, outputs = weights[f"{name}/weights"].shape
        linear = nn.Linear(inputs, outputs)
        linear.load_state_dict(
            {"weight": weights[f"{name}/weights"].T, "bias": weights[f"{name}/biases"]}
        )
        layers += [linear, nn.ReLU(inplace=True)]
        name = f"{scope}/fully_connected_{len(layers) // 2}"
    return nn.Sequential(*(layers if last_relu else layers[:-1]))


def choose_vertices(points_m: Tensor) -> Tensor:
    """For each occupied cube, the point nearest to its centroid."""
    x, y, z = ((points_m - points_m.amin(dim=0)) / CUBE_M + 0.5).long().unbind(1)
    _, cube, counts = ((x << 40) + (y << 20) + z).unique(return_inverse=True, return_counts=True)
    centroids_m = points_m.new_zeros(len(counts), 3).index_add(0, cube, points_m) / counts[:, None]
    return Neighbours(points_m).nearest(centroids_m)


class Edges:
    """For each vertex, the points within a radius."""

    def __init__(self, vertices_m: Tensor, points_m: Tensor, radius_m: float) -> None:
        vertices, points = (KDTree(xyz.detach().cpu().numpy()) for xyz in (vertices_m, points_m))
        pairs = vertices.sparse_distance_matrix(points, radius_m, output_type="ndarray")
        vertex, point = (torch.tensor(pairs[end].copy(), device=points_m.device) for end in "ij")
        self.points = point[vertex.argsort(stable=True)]
        self.counts = torch.bincount(vertex)
        self.starts = self.counts.cumsum(0) - self.counts

    def blocks(self, vertices: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """A few vertices at a time with their points, padded by repeats, which no maximum minds."""
        for block in vertices[self.counts[vertices].argsort()].split(VERTICES_PER_BLOCK):
            counts = self.counts[block, None]
            slots = torch.arange(int(counts.max()), device=block.device) % counts
            yield block, self.points[self.starts[block, None] + slots]


class MaxPool(torch.autograd.Function):
    """Per vertex, the maximum of network(sender - receiver) over its edges.

    A frame has 400,000 edges, and an attack's loss touches few vertices. So nothing is kept for
    the backward pass, which computes again just the vertices that it needs.
    """

    @staticmethod
    def forward(
        ctx: Any, network: nn.Module, edges: Edges, senders: Tensor, receivers: Tensor
    ) -> Tensor:
        ctx.network, ctx.edges = network, edges
        ctx.save_for_backward(senders, receivers)
        pooled = senders.new_empty(len(receivers), STATE_WIDTH)
        for block, points in edges.blocks(torch.arange(len(receivers), device=senders.device)):
            pooled[block] = network(senders[points] - receivers[block, None]).amax(dim=1)
        return pooled

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[None, None, Tensor, Tensor]:
        (gradient,), (senders, receivers) = outputs, ctx.saved_tensors
        to_senders, to_receivers = torch.zeros_like(senders), torch.zeros_like(receivers)
        needed = gradient.any(dim=1).nonzero()[:, 0]
        for block, points in ctx.edges.blocks(needed) if len(needed) else ():
            inputs = (senders[points] - receivers[block, None]).requires_grad_()
            with torch.enable_grad():
                pooled = ctx.network(inputs.clone()).max(dim=1).values
            (to_inputs,) = torch.autograd.grad(pooled, inputs, gradient[block])
            to_senders.index_add_(0, points.flatten(), to_inputs.flatten(0, 1))
            to_receivers[block] = -to_inputs.sum(dim=1)
        return None, None, to_senders, to_receivers


def merge(found: Detections) -> Detections:
    """Each cluster of overlapping boxes becomes its median, with its best score."""
    if not len(found.scores):
        return found
    found = found.best_first()
    overlapping = iou_matrix(found.boxes, found.boxes) > 0.01
    leaders = suppress(overlapping).nonzero()[:, 0]
    cluster = overlapping[leaders].int().argmax(dim=0)
    # The authors take the median of the floor, not of the centre.
    floored = found.boxes.clone()
    floored[:, 2] -= floored[:, 5] / 2
    member = cluster == torch.arange(len(leaders), device=cluster.device)[:, None]
    boxes = torch.where(member[..., None], floored, torch.nan).nanquantile(0.5, dim=1)
    boxes[:, 2] += boxes[:, 5] / 2
    return Detections(boxes, found.scores[leaders], found.labels[leaders])
