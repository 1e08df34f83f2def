"""The head of CenterPoint and PillarNeSt. Its box branches run only around the best cells."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from lidar_gate.detectors.nets.layers import cell_rows, conv_norm, decode, not_below, two_convs
from lidar_gate.detectors.nets.windows import Windows, best_near, whole_map_cells
from lidar_gate.detectors.protocol import Detections
from lidar_gate.detectors.specs import CentreHeadSpec, Variant
from lidar_gate.geometry.constants import constant
from lidar_gate.geometry.iou import centre_gaps_m
from lidar_gate.geometry.nms import rotated_nms, suppress

_BRANCH_WIDTHS = {"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2, "iou": 1}
_BOX_BRANCHES = ("reg", "height", "dim", "rot")


class Task(nn.ModuleDict):
    def __init__(self, spec: CentreHeadSpec, classes: int) -> None:
        names = _BOX_BRANCHES + spec.extra_branches
        branches = {
            name: two_convs(spec.width, _BRANCH_WIDTHS[name], padded=False) for name in names
        }
        super().__init__({**branches, "heatmap": two_convs(spec.width, classes)})

    def at_cells(self, names: Sequence[str], shared: Tensor, cloud: Tensor, cell: Tensor) -> Tensor:
        """What two padded 3 x 3 convolutions give at some cells, from the 5 x 5 around each."""
        rows, columns = shared.shape[2:]
        reach = torch.arange(-2, 3, device=cell.device)
        y, x = (
            (cell // columns)[:, None, None] + reach[:, None],
            (cell % columns)[:, None, None] + reach,
        )
        on_map = ((y >= 0) & (y < rows) & (x >= 0) & (x < columns))[:, None]
        index = (cloud[:, None, None] * rows + y.clamp(0, rows - 1)) * columns + x.clamp(
            0, columns - 1
        )
        patches = cell_rows(shared).index_select(0, index.flatten()).unflatten(0, index.shape)
        patches = patches.permute(0, 3, 1, 2) * on_map
        outputs = []
        for first, second in (self[name].children() for name in names):
            outputs.append(second(first(patches) * on_map[..., 1:4, 1:4]).flatten(1))
        return torch.cat(outputs, dim=1)


class CentreHead(nn.Module):
    HALO = 3
    """The cells around one that its outputs depend on."""

    def __init__(self, spec: CentreHeadSpec, variant: Variant, inputs: int) -> None:
        super().__init__()
        self.spec, self.variant = spec, variant
        self.shared_conv = conv_norm(inputs, spec.width)
        self.task_heads: Sequence[Task] = nn.ModuleList(Task(spec, n) for n in spec.tasks)  # type: ignore[assignment]
        self.first_labels = [0, *accumulate(spec.tasks)][:-1]

    def codes(
        self,
        task: Task,
        shared: Tensor,
        cloud: Tensor,
        cell: Tensor,
        windows: Windows | None = None,
    ) -> Tensor:
        """Rows for `decode`, followed by the IoU logit if the head scores by it."""
        names = _BOX_BRANCHES + ("iou",) * self.spec.rescores_by_iou
        raw, grid = task.at_cells(names, shared, cloud, cell), self.variant.grid
        corner, (columns, _) = whole_map_cells(shared, cloud, cell, windows)
        cell_m = (grid.max_m[0] - grid.min_m[0]) / columns
        xy_m = (corner + raw[:, :2]) * cell_m + constant(grid.min_m[:2], raw)
        return torch.cat([xy_m, raw[:, 2:]], dim=1)

    def candidates(self, levels: Sequence[Tensor]) -> list[Detections]:
        return [Detections.join(tasks) for tasks in self._by_cloud_and_task(levels[0], False)]

    def glimpse(self, levels: Sequence[Tensor], windows: Windows) -> Detections:
        """Only the tasks that have an object are run, and only on its windows."""
        with windows.joined():
            shared = self.shared_conv(levels[0])
        (shared, windows), parts = windows.tightened(shared, self.HALO - 1), []
        cells, on_map = windows.near(shared)
        for task, first, own, used, window in windows.once("tasks", lambda: self._needed(windows)):
            heat = task["heatmap"](shared if len(used) == len(shared) else shared[used]).flatten(2)
            logits = heat[window, windows.labels[own] - first].gather(1, cells[own])
            best, place = best_near(logits, on_map[own])
            # As in `predict`, a cell below this gives no box.
            row, rank = not_below(best.sigmoid(), self.spec.min_score).nonzero().unbind(1)
            cell = cells[own[row], place[row, rank]]
            with torch.set_grad_enabled(self.spec.rescores_by_iou and torch.is_grad_enabled()):
                codes = self.codes(task, shared, windows.window[own[row]], cell, windows)
            scores = self._scores(best[row, rank].sigmoid(), codes)
            parts.append(
                Detections(decode(codes, self.variant.boxes), scores, windows.labels[own[row]])
            )
        return Detections.join(parts)

    def _needed(self, windows: Windows) -> list[tuple[Task, int, Tensor, Tensor, Tensor]]:
        """Per task with objects: first label, objects, their windows, and each one's."""
        needed = []
        for task, first, size in zip(
            self.task_heads, self.first_labels, self.spec.tasks, strict=True
        ):
            own = ((windows.labels >= first) & (windows.labels < first + size)).nonzero()[:, 0]
            if len(own):
                used, window = windows.window[own].unique(return_inverse=True)
                needed.append((task, first, own, used, window))
        return needed

    def _scores(self, heat: Tensor, codes: Tensor) -> Tensor:
        if not self.spec.rescores_by_iou:
            return heat
        return (heat.log() + nn.functional.logsigmoid(codes[:, 8])).div(2).exp()

    def predict(self, levels: Sequence[Tensor], moving: bool) -> list[Detections]:
        return [
            Detections.join([self._suppress(number, found) for number, found in enumerate(tasks)])
            for tasks in self._by_cloud_and_task(levels[0], moving)
        ]

    def _by_cloud_and_task(self, features: Tensor, moving: bool) -> list[list[Detections]]:
        spec, shared = self.spec, self.shared_conv(features)
        cells = shared.shape[2] * shared.shape[3]
        clouds: list[list[Detections]] = [[] for _ in features]
        for task, first_label in zip(self.task_heads, self.first_labels, strict=True):
            logits = task["heatmap"](shared).flatten(1)
            best, index = logits.topk(min(spec.top_cells, logits.shape[1]), dim=1)
            cloud, rank = not_below(best.sigmoid(), spec.min_score).nonzero().unbind(1)
            scores, index = best[cloud, rank].sigmoid(), index[cloud, rank]
            codes = self.codes(task, shared, cloud, index % cells)
            scores = self._scores(scores, codes)
            boxes = decode(codes, self.variant.boxes)
            if moving and "vel" in spec.extra_branches:
                boxes = torch.cat([boxes, task.at_cells(["vel"], shared, cloud, index % cells)], 1)
            found = Detections(boxes, scores, first_label + index // cells)
            z_m, (low_m, high_m) = codes[:, 2], spec.z_range_m
            outside = (
                (codes[:, :2].abs().amax(dim=1) > spec.max_xy_m) | (z_m < low_m) | (z_m > high_m)
            )
            for number, tasks in enumerate(clouds):
                tasks.append(found.where((cloud == number) & ~outside & ~(scores < spec.min_score)))
        return clouds

    def _suppress(self, task: int, found: Detections) -> Detections:
        found, circles_m2 = found.best_first(), self.spec.circles_m2
        if circles_m2 is None:
            kept = rotated_nms(found.boxes, self.spec.nms_iou)
        else:
            kept = suppress(centre_gaps_m(found.boxes, found.boxes).square() <= circles_m2[task])
        return found.where(kept).where(slice(self.spec.max_boxes_per_task))
