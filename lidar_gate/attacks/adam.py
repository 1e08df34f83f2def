"""The study's optimiser, for the `paper` attacks."""

import torch
from torch import Tensor

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.quotas import clip_shifts


class AdamShifts:
    """Shifts under Adam at 0.01, kept within the budget if the user has set one."""

    def __init__(self, start_m: Tensor, budget: Budget) -> None:
        self.value_m = clip_shifts(start_m, budget).clone().requires_grad_()
        self._budget = budget
        self._optimiser = torch.optim.Adam([self.value_m], lr=0.01)

    def snapshot_m(self) -> Tensor:
        return self.value_m.detach().clone()

    def step(self, detector_gradient: Tensor, penalty: Tensor) -> None:
        """Descend the detector's loss plus a penalty that was computed from `value_m`."""
        self.value_m.grad = detector_gradient + torch.autograd.grad(penalty, self.value_m)[0]
        self._optimiser.step()
        self.value_m.detach().copy_(clip_shifts(self.value_m.detach(), self._budget))
