"""Neighbour searches whose memory grows with the points, not with their square."""

import torch
from scipy.spatial import KDTree
from torch import Tensor

_PAIRS_PER_BLOCK = 1 << 22


def pairs_within(xy_m: Tensor, centres_xy_m: Tensor, radius_m: Tensor) -> tuple[Tensor, Tensor]:
    """Indices of each (point, centre) pair within that centre's radius, for few centres."""
    rows = max(1, _PAIRS_PER_BLOCK // max(1, len(centres_xy_m)))
    centre_x, centre_y = centres_xy_m.detach().T.contiguous()
    blocks = []
    for number, block in enumerate(xy_m.detach().split(rows)):
        squared_m2 = (block[:, :1] - centre_x).square_() + (block[:, 1:] - centre_y).square_()
        pairs = (squared_m2 <= radius_m.square()).nonzero()
        pairs[:, 0] += number * rows
        blocks.append(pairs)
    point, centre = torch.cat(blocks).unbind(1)
    return point, centre


class Neighbours:
    """Nearest-neighbour look-ups among fixed points."""

    def __init__(self, points_m: Tensor) -> None:
        self._points_m = points_m
        self._tree = KDTree(points_m.detach().cpu().numpy(), balanced_tree=False)

    def nearest(self, queries_m: Tensor, rank: int = 1) -> Tensor:
        """The index of each query's `rank`-th nearest point, or of the last one there is."""
        _, index = self._tree.query(queries_m.detach().cpu().numpy(), k=[min(rank, self._tree.n)])
        return torch.as_tensor(index[..., 0], device=queries_m.device)

    def mean_gaps_m(self, count: int) -> Tensor:
        """Per point, the mean distance to that many of the nearest others."""
        gaps_m, _ = self._tree.query(self._tree.data, k=count + 1)
        return self._points_m.new_tensor(gaps_m[:, 1:].mean(axis=1))

    def chamfer_m2(self, queries_m: Tensor) -> Tensor:
        """The summed squared distance from the queries to these points, differentiable in both."""
        return (queries_m - self._points_m[self.nearest(queries_m)]).square().sum()
