"""The example of an outside detector, with its authors' weights, on real KITTI frames."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from bench import Bench
from command import gate
from shared_data import KITTI, POINT_GNN, ROOT, needs

import lidar_gate
from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.criteria import metrics
from lidar_gate.datasets.kitti import Kitti
from lidar_gate.geometry.boxes import grown, locate_points
from lidar_gate.geometry.iou import iou_matrix

pytestmark = needs(KITTI, POINT_GNN)

MODEL = f"{ROOT}/examples/point_gnn.py:load"
OPTIONS = [
    *("--model", MODEL, "--checkpoint", POINT_GNN / "car_auto_T0_train.npz"),
    *("--dataset", "kitti", "--data-root", KITTI, "--ignore-classes", "Pedestrian,Cyclist"),
]


def load(network):
    return lidar_gate.load_detector(MODEL, POINT_GNN / f"car_auto_{network}_train.npz")


@pytest.mark.parametrize("network", ["T1", "T0"])
def test_it_finds_the_cars_that_the_weights_notes_list(network):
    """The notes' table has a label, then T1's box, score and IoU, then T0's."""
    text = (POINT_GNN / "README.md").read_text().replace("\N{MINUS SIGN}", "-")
    rows = [line.replace("|", " ").split() for line in text.splitlines() if line[2:3].isdigit()]
    table = np.array([row for row in rows if len(row) == 25], dtype=np.float32)
    wanted = table[:, 7:15] if network == "T1" else table[:, 16:24]

    frame = Kitti(KITTI, "val").read("000008")
    np.testing.assert_allclose(frame.boxes, table[:, :7], atol=0.011)
    (found,) = load(network).predict([torch.from_numpy(frame.cloud)])
    found = found.where(iou_matrix(torch.from_numpy(frame.boxes), found.boxes).argmax(dim=1))
    np.testing.assert_allclose(found.boxes, wanted[:, :7], atol=0.055)
    np.testing.assert_allclose(found.scores, wanted[:, 7], atol=0.02)


@pytest.mark.parametrize("network", ["T0", "T1"])
def test_its_hand_written_backward_pass_gives_the_slope(network):
    cloud = torch.from_numpy(Kitti(KITTI, "val").read("000008").cloud).double()
    cloud = cloud[(cloud[:, :2] - torch.tensor([33.5, -7.2])).norm(dim=1) < 4].requires_grad_()
    detector = load(network).double()
    (gradient,) = torch.autograd.grad(detector.candidates([cloud])[0].scores.sum(), cloud)
    # Intensity, since a shift would also choose other vertices.
    step = 1e-7 * gradient * torch.tensor([0, 0, 0, 1])
    higher, lower = detector.candidates([cloud.detach() + step, cloud.detach() - step])
    rise = float(higher.scores.sum() - lower.scores.sum())
    assert rise == pytest.approx(2 * float((gradient * step).sum()), rel=1e-3)


def test_the_gate_reaches_verdicts():
    Path("robustness.toml").write_text("[criteria]\nmin_objects = 1")
    attacks = [word for name in ("PA", "PD", "PB", "LiD") for word in ("--attack", name)]
    outcome = gate(*OPTIONS, *attacks, "--preset", "smoke", "--frames", 1, "-m", "not invariants")
    assert outcome.verdicts(criterion="validity") == {"passed"}
    assert outcome.verdicts(metric="asr", slice="car") <= {"passed", "failed"}
    assert outcome.verdicts(slice="safety_critical") == {"skipped"}
    assert all(row["value"] > 0 for row in outcome.rows(metric="confidence_drop", slice="car"))


def cut_to_its_cars(**options):
    bench = Bench(
        model=[MODEL],
        checkpoint=str(POINT_GNN / "car_auto_T0_train.npz"),
        dataset="kitti",
        data_root=KITTI,
        ignore_classes=["Pedestrian,Cyclist"],
        glimpses=False,
        frames=1,
        **options,
    )
    frame = Kitti(KITTI, "val").read("005269")
    boxes = grown(torch.from_numpy(frame.boxes[frame.labels == 0]), 1.2)
    near = locate_points(torch.from_numpy(frame.cloud[:, :3]), boxes).owner >= 0
    bench.frames = dict.fromkeys(bench.frames, replace(frame, cloud=frame.cloud[near]))
    bench.clean = bench.attacker.clean_trials(bench.frames)
    return bench


def test_every_corruption_changes_what_it_finds_in_a_real_frame():
    heavy = [name for name in ATTACKS if name.endswith("_heavy")]
    bench = cut_to_its_cars(attack=heavy)
    for attack in heavy:
        trials = bench.trials(attack)
        assert trials.fault is None
        before, after = (np.nansum(trials.matches(view).score) for view in ("clean", "attacked"))
        assert before > 4
        assert after != before, attack


@pytest.mark.parametrize(
    ("attack", "budget"),
    [
        ("perturbation", "max_shift_m = 0.7\nsteps = 1"),
        ("attachment", "max_shift_m = 2.5\npoints_per_object = 200\nsteps = 12"),
    ],
)
def test_a_few_steps_with_the_recipes_freedom_lose_most_cars(attack, budget):
    """In 500 steps on this frame, the study's perturbation loses 5 of 5 and its attachment 3."""
    Path("robustness.toml").write_text(f"[attack.{attack}]\n{budget}")
    trials = cut_to_its_cars(attack=[attack]).trials(attack)
    assert metrics.success_ratio(trials, "all").value >= 3 / 5


def test_the_feature_attack_is_a_usage_error():
    outcome = gate(*OPTIONS, "--attack", "NE", "--frames", 1)
    assert (outcome.code, "feature_module" in outcome.output) == (4, True)
