"""The `paper` attacks' own arithmetic, on cases small enough to work out by hand."""

import math

import numpy as np
import pytest
import torch

from lidar_gate import Detections
from lidar_gate.attacks import attachment, detachment, fgsm, non_end_to_end, perturbation, pgd
from lidar_gate.attacks.annealing import select
from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.attacks.edits import Added
from lidar_gate.attacks.lidattack import original_fitness
from lidar_gate.attacks.objectives import best_overlap_scores, iou_s
from lidar_gate.attacks.queries import Slope
from lidar_gate.attacks.scene import Scene


def cars(*xs):
    return torch.tensor([[x, 0, 0, 4, 2, 2, 0.0] for x in xs]).reshape(-1, 7)


def found(xs, scores, labels=None):
    return Detections(cars(*xs), torch.tensor(scores), torch.tensor(labels or [0] * len(xs)))


def scene_of(points=40, point_range_m=None):
    xs = torch.arange(points, dtype=torch.float32)
    cloud = torch.stack([xs, 0 * xs, 0 * xs, xs / points], dim=1)
    labels, clean, rng = torch.zeros(2).long(), found([0, 20], [0.9, 0.8]), np.random.default_rng(0)
    return Scene(cloud, cars(0, 20), labels, labels == 0, clean, 0.2, 0.1, point_range_m, rng)


def play(search, answer):
    """Run a search against a function of the query and its number. Gives edit and queries."""
    queries = [next(search)]
    try:
        while True:
            queries.append(search.send(answer(queries[-1], len(queries) - 1)))
    except StopIteration as stop:
        return stop.value, queries


def slope(gradient, loss=0.0):
    return Slope(found([0], [0.5]), torch.tensor(loss), gradient)


def test_the_budgets_are_the_studys():
    budgets = {
        name: kind.paper.model_dump(exclude_none=True)
        for name, kind in ATTACKS.items()
        if not kind.corruption
    }
    cube = pytest.approx(math.hypot(0.3, 0.3, 0.3))
    assert budgets == {
        "attachment": {"max_points": 1024, "steps": 500},
        "detachment": {"max_points": 1024, "steps": 64},
        "perturbation": {"steps": 500},
        "non_end_to_end": {"steps": 40},
        "lidattack": {"max_points": 100, "steps": 100, "queries": 2000},
        "fgsm": {"max_shift_m": cube, "steps": 1},
        "pgd": {"max_shift_m": cube, "steps": 1000},
    }


def test_iou_s_counts_every_pair_and_survives_a_perfect_box():
    # Each score counts once for each of the two labels. The boxes at 0 and 1 overlap by 3/5.
    wanted = -2 * (math.log(0.5) + math.log(0.8)) - math.log(1 - 3 / 5)
    assert float(iou_s(found([1, 50], [0.5, 0.2], [0, 1]), scene_of())) == pytest.approx(wanted)
    assert iou_s(found([0], [1.0]), scene_of()).isfinite()


def test_the_sign_attacks_pair_a_label_only_with_a_box_that_overlaps_it():
    loss = best_overlap_scores(found([2, 1, 50], [0.9, 0.5, 0.7]), scene_of())
    assert float(loss) == pytest.approx(-math.log(0.5))


@pytest.mark.parametrize(
    ("attack", "steps", "first_step_m"), [(fgsm, 1, 0.3), (pgd, 2, 0.15), (pgd, 12, 0.03)]
)
def test_the_sign_attacks_descend_to_the_cubes_corner(attack, steps, first_step_m):
    scene, budget = scene_of(), Budget(max_shift_m=0.3 * math.sqrt(3), steps=steps)
    gradient = torch.tensor([1e-9, -5.0, 0.0, 7.0]).expand(40, 4)
    edit, queries = play(attack.paper(scene, budget), lambda *_: slope(gradient))
    clouds = [query.cloud for query in queries] + [edit.apply(scene.cloud)]
    assert clouds[1][0].tolist() == pytest.approx([-first_step_m, first_step_m, 0, 0])
    assert clouds[-1][0].tolist() == pytest.approx([-0.3, 0.3, 0, 0])


def test_perturbation_keeps_the_lowest_total_even_if_it_lies_farther():
    scene, losses = scene_of(), [50.0, 40.0, 30.0, 10.0, 20.0, 30.0]
    push = torch.full((40, 4), -100.0)
    edit, queries = play(
        perturbation.paper(scene, Budget(steps=6)), lambda _, n: slope(push, losses[n])
    )
    start_m = queries[0].cloud - scene.cloud
    assert 0 <= start_m.min() < start_m.max() < 0.01001
    assert torch.equal(edit.apply(scene.cloud), queries[3].cloud)
    torch.testing.assert_close(edit.shifts_m, start_m[:, :3] + 3 * 0.01, atol=1e-4, rtol=0)


def by_intensity(query, _number):
    return slope(query.cloud * torch.tensor([0, 0, 0, 1]))


def test_saliency_spans_all_channels_and_picks_what_is_copied_or_removed():
    edit, _ = play(attachment.paper(scene_of(), Budget(max_points=3, steps=1)), by_intensity)
    assert edit.sources.tolist() == [39, 38, 37]
    edit, queries = play(detachment.paper(scene_of(), Budget(max_points=10, steps=3)), by_intensity)
    assert [len(query.cloud) for query in queries] == [40, 36, 32]
    assert edit.apply(scene_of().cloud)[:, 0].tolist() == list(range(30))


def test_non_end_to_end_fixes_unit_directions_and_stays_in_range():
    scene = scene_of(2000, point_range_m=torch.tensor([[-1, -0.1, -9], [1000, 0.1, 9]]))
    at_features = torch.tensor([[[3.0, 0.0]], [[4.0, 0.0]]])

    def answer(query, number):
        return torch.zeros_like(query.cloud) if number else at_features

    edit, queries = play(non_end_to_end.paper(scene, Budget(steps=2)), answer)
    for query in queries[1:]:
        assert query.weights.flatten().tolist() == pytest.approx([0.6, 0, 0.8, 0])
    assert float((queries[1].cloud - scene.cloud)[:, :3].std()) == pytest.approx(0.3, abs=0.01)
    assert edit.shifts_m[:, 1].abs().max() <= 0.1
    assert edit.apply(scene.cloud)[-1, 0] > 1990, "a point out of range was dragged in"


@pytest.mark.parametrize(
    ("detections", "wanted"),
    [
        (found([0.5], [0.7]), 1 - 0.7),
        (found([2.5], [0.7]), 2 + 0.8 / (1 + 0.75)),
        (found([0.5, 0], [0.7, 0.6], [1, 0]), 3 + 0.7 + 0.8 / (1 + 0.75)),
    ],
)
def test_lidattack_has_the_originals_fitness(detections, wanted):
    # The target's points are at x = 0 and 1, and one is added at -0.5 + 1/12: the three gaps to
    # the nearest of the other set are 5/12, 5/12 and 17/12, whose mean is 0.75.
    added, target_of = (
        Added(torch.tensor([0]), torch.tensor([[-5 / 12, 0, 0]])),
        torch.full((40,), -1),
    )
    target_of[:2] = 0
    fitness = original_fitness(added, detections, scene_of(), found([0], [0.9]), target_of)
    assert float(fitness) == pytest.approx(wanted)


@pytest.mark.parametrize("temperature", [1e-9, 0.1, 0.5])
def test_a_worse_child_is_taken_with_the_metropolis_probability(temperature):
    groups = 20_000
    noise = torch.tensor(np.random.default_rng(0).standard_exponential((1, groups)))
    parents, child = torch.tensor([[9.0], [0.5]]).expand(2, groups), torch.full((1, groups), 0.3)
    taken = (select(parents, child, temperature, noise) == 2).any(dim=0)
    assert float(taken.double().mean()) == pytest.approx(math.exp(-0.2 / temperature), abs=0.01)
