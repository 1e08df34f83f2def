"""Every attack on the demo detector. The budgets are checked here on the clouds, independently."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from bench import Bench
from scipy.spatial import KDTree

from lidar_gate import GateError
from lidar_gate.attacks import attachment, perturbation
from lidar_gate.attacks.catalog import ATTACKS, groups_of
from lidar_gate.attacks.edits import Added, Moved, Removed, Rescanned
from lidar_gate.attacks.objectives import peak_scores
from lidar_gate.attacks.queries import Gradient, Predict
from lidar_gate.attacks.quotas import Pools
from lidar_gate.criteria import metrics, validity
from lidar_gate.detectors.nets.voxels import voxelise
from lidar_gate.geometry.boxes import locate_points
from lidar_gate.runner.driver import Driver

MOVES, REMOVES, ADDS = "moves", "removes", "adds"
# The attack, what it does, and enough of the paper's steps to show it.
TABLE = [
    ("attachment", ADDS, 30),
    ("detachment", REMOVES, 16),
    ("perturbation", MOVES, 15),
    ("non_end_to_end", MOVES, 40),
    ("lidattack", ADDS, 8),
    ("fgsm", MOVES, None),
    ("pgd", MOVES, 12),
]
SEARCHES = [row[0] for row in TABLE]
TIGHT = {MOVES: "max_shift_m = 0.01", REMOVES: "max_points = 40\nmax_share = 0.3"}
TIGHT[ADDS] = "max_points = 7\npoints_per_object = 3\nmax_shift_m = 0.05"


def bench_for(attack, preset, frames, overrides="", **options):
    Path("robustness.toml").write_text(f"[attack.{attack}]\n{overrides}")
    return Bench(attack=[attack], preset=preset, frames=frames, **options)


def assert_within_budget(kind, scene, cloud, budget):
    clean, cloud = scene.cloud.numpy(), cloud.numpy()
    owner = locate_points(scene.xyz_m, scene.boxes).owner.numpy()
    if kind == MOVES:
        np.testing.assert_array_equal(cloud[:, 3], clean[:, 3])
        farthest_m = np.linalg.norm(cloud[:, :3] - clean[:, :3], axis=1).max()
        assert 0 < farthest_m <= (budget.max_shift_m or np.inf) + 1e-5
    elif kind == REMOVES:
        gaps, kept = KDTree(clean).query(cloud)
        assert not gaps.any()
        assert (np.diff(kept) > 0).all(), "the order changed"
        assert 0 < len(clean) - len(cloud) <= (budget.max_points or np.inf)
        for each in range(len(scene.boxes)):
            left = (owner[kept] == each).sum()
            assert left >= (1 - (budget.max_share or 1)) * (owner == each).sum() - 1e-9
    else:
        added = cloud[: len(cloud) - len(clean)]
        np.testing.assert_array_equal(cloud[len(added) :], clean)
        assert 0 < len(added) <= (budget.max_points or np.inf)
        # An intensity is as good as a name, and tells which point was copied.
        gaps_m, sources = KDTree(clean * [1, 1, 1, 1e6]).query(added * [1, 1, 1, 1e6])
        np.testing.assert_array_equal(clean[sources, 3], added[:, 3])
        assert gaps_m.max() <= (budget.max_shift_m or np.inf) + 1e-5
        if budget.points_per_object:
            assert len(added) <= budget.points_per_object * int(scene.targets.numel())
            named = owner[sources[(added[:, 3] > 0) & (added[:, 3] < 1)]]
            assert np.bincount(named).max() <= budget.points_per_object


def test_the_table_is_whole():
    assert [row[0] for row in TABLE] == [name for name in ATTACKS if not groups_of(name)]


@pytest.mark.parametrize("preset", ["smoke", "standard", "paper"])
@pytest.mark.parametrize(("attack", "kind", "paper_steps"), TABLE)
def test_stays_within_budget_and_hurts_more_than_a_random_edit(attack, kind, paper_steps, preset):
    overrides = f"steps = {paper_steps}" if preset == "paper" and paper_steps else ""
    bench = bench_for(attack, preset, 3, overrides)
    scenes, confidence = bench.scenes(attack), np.zeros(2)
    for scene, ledger in zip(scenes, bench.attacker.search(attack, scenes), strict=True):
        clouds = [edit.apply(scene.cloud) for edit in (ledger.edit, ledger.edit.at_random(scene))]
        assert clouds[0].shape == clouds[1].shape
        for cloud in clouds:
            assert_within_budget(kind, scene, cloud, bench.plan.attacks[attack])
        found = bench.detector.predict(clouds)
        confidence += [float(peak_scores(each, scene)[scene.targets].sum()) for each in found]
    attacked, at_random = confidence
    assert attacked < at_random


@pytest.mark.parametrize("preset", ["smoke", "paper"])
@pytest.mark.parametrize(("attack", "kind", "paper_steps"), TABLE)
def test_all_of_a_users_bounds_hold_at_once(attack, kind, paper_steps, preset):
    bench = bench_for(attack, preset, 1, TIGHT[kind] + "\nsteps = 3" * bool(paper_steps))
    (scene,) = bench.scenes(attack)
    (ledger,) = bench.attacker.search(attack, [scene])
    assert_within_budget(kind, scene, ledger.edit.apply(scene.cloud), bench.plan.attacks[attack])
    assert validity.budget(bench.trials(attack)).fault is None


@pytest.mark.parametrize(
    ("attack", "kind", "key"),
    [
        ("attachment", ADDS, "points_per_object"),
        ("detachment", REMOVES, "max_share"),
        ("lidattack", ADDS, "points_per_object"),
    ],
)
def test_a_bound_per_object_can_give_way_to_one_per_frame(attack, kind, key):
    bench = bench_for(attack, "smoke", 1, f"{key} = false\nmax_points = 300", curve=True)
    (scene,) = bench.scenes(attack)
    (ledger,) = bench.attacker.search(attack, [scene])
    assert_within_budget(kind, scene, ledger.edit.apply(scene.cloud), bench.plan.attacks[attack])
    owner = scene.membership.owner[ledger.edit.sources if kind == ADDS else ledger.edit.mask]
    assert len(owner.unique()) > 3
    assert (owner < 0).any() == (attack != "attachment")
    assert bench.trials(attack).fault is None
    with pytest.raises(GateError, match="false needs max_points"):
        bench_for(attack, "smoke", 1, f"{key} = false")


@pytest.mark.parametrize("preset", ["smoke", "paper"])
@pytest.mark.parametrize("attack", SEARCHES)
def test_empty_and_unlabelled_frames_are_no_trouble(attack, preset):
    bench = bench_for(attack, preset, 3, "steps = 2" * (attack != "fgsm"))
    empty, unlabelled, bare = bench.frames.values()
    bench.frames = {
        "empty": replace(empty, cloud=empty.cloud[:0]),
        "unlabelled": replace(unlabelled, boxes=unlabelled.boxes[:0], labels=unlabelled.labels[:0]),
        "bare": replace(bare, cloud=bare.cloud[:1]),
    }
    clean = bench.attacker.clean_trials(bench.frames)
    for trial in bench.attacker.attack_trials(attack, bench.frames, clean):
        record = trial.record
        assert (record.targets, record.gradient_fault, record.budget_fault) == (0, None, None)


@pytest.mark.parametrize("preset", ["smoke", "paper"])
@pytest.mark.parametrize("attack", SEARCHES)
def test_no_tensor_is_made_on_the_default_device(attack, preset):
    """A stray tensor would land on the CPU in a CUDA run. Here it lands on `meta`, and fails."""
    bench = bench_for(attack, preset, 1, "steps = 2" * (attack != "fgsm"))
    wanted = bench.trials(attack).each[0].found["attacked"]
    with torch.device("meta"):
        got = bench.trials(attack).each[0].found["attacked"]
    assert got.equals_within(1e-6, wanted)


@pytest.mark.cuda
@pytest.mark.parametrize(
    "attack", [*SEARCHES, *(name for name in ATTACKS if name.endswith("_heavy"))]
)
def test_an_attack_is_as_strong_on_a_gpu(attack):
    cpu, gpu = (Bench(attack=[attack], frames=6, device=d).trials(attack) for d in ("cpu", "cuda"))
    assert validity.first_fault(gpu) is None
    wanted = metrics.success_ratio(cpu, "all").value
    assert metrics.success_ratio(gpu, "all").value == pytest.approx(wanted, abs=0.15)


@cache
def one_frame():
    return Bench(attack=["PB"], frames=1)


@pytest.mark.parametrize("attack", ["attachment", "detachment", "lidattack"])
def test_targets_that_hold_no_point_leave_nothing_to_edit(attack):
    bench = bench_for(attack, "smoke", 1)
    (scene,) = bench.scenes(attack)
    scene = replace(scene, boxes=scene.boxes + torch.tensor([0, 0, 30, 0, 0, 0, 0]))
    (ledger,) = bench.attacker.search(attack, [scene])
    assert torch.equal(ledger.edit.apply(scene.cloud), scene.cloud)


def test_attachment_follows_the_gradient_in_intensity_by_what_it_copies():
    bench = bench_for("attachment", "smoke", 1)
    (scene,) = bench.scenes("attachment")
    budget, rule = bench.plan.attacks["attachment"], attachment._MoveAndCopyAnew
    owner = scene.membership.counts.argmax().repeat(20)
    pools = Pools(scene.uniform(len(scene.cloud)), scene.membership.owner, len(scene.boxes))
    state = torch.cat([torch.zeros(20, 3), pools.best(owner)[:, None]], dim=1)
    before = attachment._edit_of(state).apply(scene.cloud)[:20]
    brighter = torch.tensor([0.0, 0, 0, -1]).expand(20, 4)
    after = attachment._edit_of(rule(scene, budget, pools, owner, 0.5)(state, brighter, 0))
    assert after.apply(scene.cloud)[:20, 3].mean() > before[:, 3].mean() + 0.03
    torch.testing.assert_close(after.apply(scene.cloud)[:20, :3], before[:, :3])
    assert after.shifts_m.norm(dim=1).max() <= budget.max_shift_m
    assert (scene.membership.owner[after.sources] == owner).all()


def test_added_points_reach_a_voxel_that_is_full():
    grid = one_frame().detector.detector.variant.grid
    cloud = torch.tensor([[10.1, 0.1, 0.0, 0.5]]).repeat(2 * grid.points_per_voxel, 1)
    attacked = Added(torch.tensor([0]), torch.tensor([[0.0, 0.0, 1.0]])).apply(cloud)
    assert voxelise([attacked], grid).points[:, 2].max() == 1.0


def test_frames_in_one_batch_do_not_disturb_each_other():
    bench = Bench(attack=["fgsm"], frames=2)
    together = bench.attacker.search("fgsm", bench.scenes("fgsm"))
    for ledger, scene in zip(together, bench.scenes("fgsm"), strict=True):
        (alone,) = bench.attacker.search("fgsm", [scene])
        assert (ledger.edit.shifts_m != alone.edit.shifts_m).float().mean() < 0.01


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_the_scale_of_the_loss_does_not_matter(scale):
    def scaled(search):
        answer = None
        while True:
            try:
                query = search.send(answer)
            except StopIteration as stop:
                return stop.value
            answer = yield query
            if isinstance(query, Gradient):
                answer = answer._replace(gradient=scale * answer.gradient)

    bench = one_frame()
    (scene,), budget = bench.scenes("perturbation"), bench.plan.attacks["perturbation"]
    searches = [perturbation.standard(scene, budget), scaled(perturbation.standard(scene, budget))]
    clouds = [
        each.edit.apply(scene.cloud) for each in Driver(bench.detector, 1).run(searches, budget)
    ]
    plain, other = (peak_scores(found, scene).mean() for found in bench.detector.predict(clouds))
    assert float(other) == pytest.approx(float(plain), abs=0.03)


def _everything(scene):
    return torch.ones(len(scene.cloud), dtype=torch.bool)


def _copies(scene, count, shift_m=0.0, on_object=True):
    source = ((scene.membership.owner >= 0) == on_object).nonzero()[0]
    return Added(source.repeat(count), torch.full((count, 3), shift_m))


@pytest.mark.parametrize(
    ("attack", "cheat", "words"),
    [
        ("perturbation", lambda s: Moved(torch.full_like(s.xyz_m, 0.03)), "beyond max_shift_m"),
        ("perturbation", lambda s: Moved(s.xyz_m * torch.nan), "not finite"),
        ("perturbation", lambda s: Removed(_everything(s)), "does not allow"),
        ("perturbation", lambda s: _copies(s, 1), "does not allow"),
        ("detachment", lambda s: Removed(s.membership.owner >= 0), "on one object"),
        ("detachment", lambda s: Removed(s.membership.owner < 0), "outside the objects"),
        ("detachment", lambda s: Moved(0 * s.xyz_m), "moved the clean points"),
        ("attachment", lambda s: _copies(s, 11), "added 11 points on one object"),
        ("attachment", lambda s: _copies(s, 1, on_object=False), "outside the objects"),
        ("attachment", lambda s: _copies(s, 1, shift_m=0.3), "beyond max_shift_m"),
        ("perturbation", lambda s: Rescanned(s.cloud, ~_everything(s)), "does not allow"),
        ("lidattack", None, "queries"),
    ],
)
def test_the_runner_refuses_an_attack_that_cheats(monkeypatch, attack, cheat, words):
    def search(scene, budget):
        while cheat is None:
            yield Predict([scene.cloud])
        return cheat(scene)

    monkeypatch.setattr(f"lidar_gate.attacks.{attack}.standard", search)
    trials = bench_for(attack, "standard", 1, "queries = 3" * (cheat is None)).trials(attack)
    assert words in validity.budget(trials).fault
    assert metrics.success_ratio(trials, "all").value == 0, "its edit was used"
