"""FocalFormer3D's head: rounds of heatmap queries, refined by two decoder stages.

The published code detaches the heatmap from the score, and the first stage's box from the second.
That suits training. An attack wants the true gradient, so outside training both paths are kept.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lidar_gate.detectors.nets.deformable import LEVELS, Decoder, PositionEmbedding, sample
from lidar_gate.detectors.nets.layers import conv_norm, decode, two_convs
from lidar_gate.detectors.nets.windows import Windows, whole_map_cells
from lidar_gate.detectors.protocol import Detections
from lidar_gate.detectors.specs import FocalHeadSpec, Variant
from lidar_gate.geometry.boxes import rotate_xy
from lidar_gate.geometry.constants import constant

_STAGES = 2
_QUERIES_PER_OBJECT = 3
_MAX_BOTTOM_M = 10.0


class Queries(NamedTuple):
    """Each is `(clouds, queries, ...)`."""

    cells: Tensor
    labels: Tensor
    heat: Tensor
    features: Tensor


class FocalOutput(NamedTuple):
    heatmaps: list[Tensor]
    """Logits, by round."""
    queries: Queries
    codes: list[Tensor]
    """Rows for `decode`, by stage."""
    scores: Tensor
    features: Tensor
    """Of the queries, after the last stage."""


def _branch(spec: FocalHeadSpec, outputs: int) -> nn.Sequential:
    conv = nn.Conv1d(spec.width, spec.branch_width, 1, bias=False)
    hidden = OrderedDict(
        conv=conv, bn=nn.BatchNorm1d(spec.branch_width), relu=nn.ReLU(inplace=True)
    )
    return nn.Sequential(nn.Sequential(hidden), nn.Conv1d(spec.branch_width, outputs, 1))


def _midpoints(count: int, like: Tensor) -> Tensor:
    return (torch.arange(count, device=like.device, dtype=like.dtype) + 0.5) / count


class FocalHead(nn.Module):
    def __init__(self, spec: FocalHeadSpec, variant: Variant) -> None:
        super().__init__()
        self.spec, self.variant = spec, variant
        width, classes = spec.width, len(variant.classes)
        self.heatmap_head = two_convs(width, classes)
        self.heatmap_head_img = nn.ModuleDict(
            {str(1 + block): two_convs(width, classes) for block in range(spec.fusion_blocks)}
        )
        self.class_encoding = nn.Conv1d(classes, width, 1)
        self.dconv, self.dconv2 = (conv_norm(width, width, stride=2) for _ in range(2))
        self.pos_embed_learned = nn.ModuleList(PositionEmbedding(width) for _ in range(_STAGES))
        self.decoder = nn.ModuleList(Decoder(spec) for _ in range(_STAGES))
        self.roi_mlp, inputs = nn.Sequential(), LEVELS * width * spec.roi_grid**2
        for outputs in (spec.roi_width, spec.roi_width, width):
            # The fourth place held dropout, and still numbers the keys.
            linear, norm = nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs)
            self.roi_mlp.extend(nn.Sequential(linear, norm, nn.ReLU(inplace=True), nn.Identity()))
            inputs = outputs
        branches = {"center": 2, "height": 1, "dim": 3, "rot": 2, "heatmap": classes}
        branches |= {"vel": 2} if spec.has_velocity else {}
        self.prediction_heads = nn.ModuleList(
            nn.ModuleDict({name: _branch(spec, outputs) for name, outputs in branches.items()})
            for _ in range(_STAGES)
        )
        self._cell_codes: dict[tuple[object, ...], Tensor] = {}

    def forward(self, maps: Sequence[Tensor], windows: Windows | None = None) -> FocalOutput:
        *rounds, finest = maps
        heads = [self.heatmap_head, *self.heatmap_head_img.values()]
        heatmaps = [head(features) for head, features in zip(heads, rounds, strict=True)]
        queries = self.pick_queries(heatmaps, rounds, windows)
        levels = [finest, coarser := self.dconv(finest), self.dconv2(coarser)]

        grid, cloud = self.variant.grid, torch.arange(len(finest), device=finest.device)[:, None]
        corner, (columns, rows) = whole_map_cells(finest, cloud, queries.cells, windows)
        size, min_m = constant((columns, rows), finest), constant(grid.min_m[:2], finest)
        cell_m, place = (grid.max_m[0] - grid.min_m[0]) / columns, corner + 0.5
        features, codes = queries.features, list[Tensor]()
        for stage in range(_STAGES):
            inherited = finest.new_zeros(8)
            if codes:
                first = codes[-1].detach() if self.training else codes[-1]
                features = features + self._pool_regions(first, levels, windows)
                place = (first[..., :2] - min_m) / cell_m
                inherited = first * constant((0, 0, 0, 1, 1, 0, 1, 1), first)
            position = self.pos_embed_learned[stage](place / size)
            values = [self._with_position(stage, level, windows) for level in levels]
            features = self.decoder[stage](
                features, position, _on_window(place / size, windows), values
            )
            offset, *rest = self._branches(stage, features, "center", "height", "dim", "rot")
            codes.append(torch.cat([(place + offset) * cell_m + min_m, *rest], dim=2) + inherited)

        (logits,) = self._branches(_STAGES - 1, features, "heatmap")
        own = logits.take_along_dim(queries.labels[..., None], dim=2)[..., 0].sigmoid()
        heat = queries.heat.detach() if self.training else queries.heat
        return FocalOutput(heatmaps, queries, codes, own * heat, features)

    def pick_queries(
        self, heatmaps: Sequence[Tensor], rounds: Sequence[Tensor], windows: Windows | None = None
    ) -> Queries:
        """Each round takes its best local maxima, away from those that earlier rounds took."""
        small = tuple(label in self.spec.small_classes for label in range(heatmaps[0].shape[1]))
        is_small = constant(small, heatmaps[0], torch.bool)[:, None, None]
        free, picked = torch.ones_like(heatmaps[0]), []
        cells, count, wanted = (
            free.shape[2:].numel(),
            self.spec.queries_per_round,
            torch.ones_like(free),
        )
        if windows:
            most = windows.once("most", lambda: int(windows.window.bincount().max()))
            count = min(count, _QUERIES_PER_OBJECT * most)
            near = windows.window[:, None], windows.labels[:, None], windows.near(free)[0]
            wanted.zero_().view(len(free), -1, cells)[near] = 1
        for logits, features in zip(heatmaps, rounds, strict=True):
            heat = logits.sigmoid() * free
            highest = nn.functional.pad(_highest_of_nine(heat.detach()), (1, 1, 1, 1))
            heat = heat * (is_small | (heat == highest))
            best, index = (heat * wanted).flatten(1).topk(count, dim=1)
            taken = torch.zeros_like(free).flatten(1).scatter_(1, index, 1.0).view(free.shape)
            around = _highest_of_nine(nn.functional.pad(taken, (1, 1, 1, 1)))
            free = free * (1 - torch.where(is_small, taken, around))

            cell, label = index % cells, index // cells
            rows = features.flatten(2).transpose(1, 2).take_along_dim(cell[..., None], dim=1)
            assert self.class_encoding.bias is not None
            encoding = self.class_encoding.weight[:, :, 0].T + self.class_encoding.bias
            picked.append((cell, label, best, rows + encoding[label]))
        return Queries(*(torch.cat(parts, dim=1) for parts in zip(*picked, strict=True)))

    def _with_position(self, stage: int, level: Tensor, windows: Windows | None) -> Tensor:
        """`(B, H, W, C)`. The cells' embedding depends on no input, so a frozen head keeps it."""
        cloud, cell = (
            torch.arange(n, device=level.device) for n in (len(level), level.shape[2:].numel())
        )
        xy, (columns, rows) = whole_map_cells(level, cloud[:, None], cell, windows)
        key = stage, columns, rows, level.device
        if self.training or key not in self._cell_codes:
            axes = _midpoints(columns, level), _midpoints(rows, level)
            unit_xy = torch.stack(torch.meshgrid(*axes, indexing="xy"), dim=2)
            self._cell_codes[key] = self.pos_embed_learned[stage](unit_xy)
        codes = self._cell_codes[key]
        if windows:
            codes = codes[xy[..., 1], xy[..., 0]].unflatten(1, level.shape[2:])
        return level.permute(0, 2, 3, 1) + codes

    def _branches(self, stage: int, features: Tensor, *names: str) -> list[Tensor]:
        branches = self.prediction_heads[stage]
        return [getattr(branches, name)(features.transpose(1, 2)).transpose(1, 2) for name in names]

    def _pool_regions(
        self, codes: Tensor, levels: Sequence[Tensor], windows: Windows | None
    ) -> Tensor:
        steps = _midpoints(self.spec.roi_grid, codes) - 0.5
        local_m = torch.cartesian_prod(steps, steps) * (1.2 * codes[:, :, None, 3:5]).exp()
        # A 0.x yaw turns clockwise.
        xy_m = codes[:, :, None, :2] + rotate_xy(
            local_m, -torch.atan2(codes[..., 6:7], codes[..., 7:])
        )
        grid = self.variant.grid
        middle_m = (constant(grid.min_m[:2], codes) + constant(grid.max_m[:2], codes)) / 2
        places = ((xy_m - middle_m) / constant(self.spec.roi_half_range_m, codes)).clamp(-2, 2)
        if windows:
            places = 2 * _on_window((places + 1) / 2, windows) - 1
        regions = torch.cat([sample(level, places) for level in levels], dim=1).transpose(1, 2)
        return self.roi_mlp(regions.flatten(2).flatten(0, 1)).unflatten(0, codes.shape[:2])

    def candidates(self, maps: Sequence[Tensor], moving: bool = False) -> list[Detections]:
        output = self(maps)
        boxes = decode(output.codes[-1], self.variant.boxes)
        if moving and self.spec.has_velocity:
            boxes = torch.cat([boxes, *self._branches(_STAGES - 1, output.features, "vel")], dim=2)
        outside = boxes[..., :2].abs().amax(dim=2) > self.spec.max_xy_m
        outside |= (boxes[..., 2] - boxes[..., 5] / 2).abs() > _MAX_BOTTOM_M
        found = map(Detections, boxes, output.scores, output.queries.labels)
        return [each.where(~out) for each, out in zip(found, outside, strict=True)]

    def glimpse(self, maps: Sequence[Tensor], windows: Windows) -> Detections:
        output = self(maps, windows)
        found = decode(output.codes[-1], self.variant.boxes), output.scores, output.queries.labels
        return Detections(*(part.flatten(0, 1) for part in found))

    def predict(self, maps: Sequence[Tensor], moving: bool) -> list[Detections]:
        return [
            each.best_first().where(slice(self.spec.max_boxes))
            for each in self.candidates(maps, moving)
        ]


def _on_window(unit_xy: Tensor, windows: Windows | None) -> Tensor:
    """From `(windows, ..., 2)` places between 0 and 1 on the whole map, to the same on each."""
    if windows is None:
        return unit_xy
    origins = windows.origins.view(-1, *[1] * (unit_xy.dim() - 2), 2)
    whole = constant(windows.grid.shape_zyx[:0:-1], unit_xy)
    return (unit_xy * whole - origins) / constant(windows.size, unit_xy)


def _highest_of_nine(values: Tensor) -> Tensor:
    """An unpadded 3 x 3 maximum. On a CPU this is many times quicker than `max_pool2d`."""
    rows = torch.maximum(torch.maximum(values[:, :, :-2], values[:, :, 1:-1]), values[:, :, 2:])
    return torch.maximum(torch.maximum(rows[..., :-2], rows[..., 1:-1]), rows[..., 2:])
