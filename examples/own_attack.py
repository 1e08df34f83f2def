"""An attack of your own:  lidar-gate run --plugin examples/own_attack.py --attack lift"""

import torch

from lidar_gate.extend import AttackKind, Budget, Edit, Moved, Predict, Scene, Search, peak_scores


def lift(scene: Scene, budget: Budget) -> Search[Edit]:
    """Moves each object's points straight up or down, by whichever amount hurts it most."""
    assert budget.max_shift_m is not None
    owner, up = scene.membership.owner, scene.cloud.new_tensor([0, 0, 1])
    heights_m = torch.linspace(-1, 1, budget.steps, device=up.device) * budget.max_shift_m
    scores = []
    for height_m in heights_m:
        (found,) = yield Predict([Moved((owner >= 0)[:, None] * height_m * up).apply(scene.cloud)])
        scores.append(peak_scores(found, scene))
    best_m = heights_m[torch.stack(scores).argmin(dim=0)]
    return Moved(((owner >= 0) * best_m[owner])[:, None] * up)


def lidar_gate_attacks() -> dict[str, AttackKind]:
    budget, keys = Budget(max_shift_m=0.8, steps=4), frozenset({"max_shift_m", "steps"})
    return {"lift": AttackKind("Lift", "predict", keys, standard=budget, paper=budget, search=lift)}
