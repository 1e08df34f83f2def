"""The training pieces, the input defences, and the hardened demo."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from bench import Bench
from command import gate, run
from scipy.spatial.distance import cdist
from torch import nn

from lidar_gate import GateError, load_detector
from lidar_gate.cli.settings import resolve_settings
from lidar_gate.criteria import metrics
from lidar_gate.hardening import Defended, adversarial_clouds, as_if_farther
from lidar_gate.runner.worker import Worker

PLAIN, HARDENED = "pointpillars/demo", "pointpillars/demo-hardened"


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_adversarial_clouds_raise_the_loss_and_leave_the_model_alone():
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1))
    clouds, before = (
        [torch.randn(300, 4), torch.randn(0, 4), torch.randn(50, 4)],
        copy.deepcopy(model),
    )

    def loss_of(clouds):
        return model(torch.cat(clouds)).square().mean()

    attacked = adversarial_clouds(model, loss_of, clouds, max_shift_m=0.1)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert model.training
    assert all(each.grad is None for each in model.parameters())
    assert [len(cloud) for cloud in attacked] == [300, 0, 50]
    shifts = torch.cat(attacked) - torch.cat(clouds)
    assert not shifts.requires_grad
    assert not shifts[:, 3].any()
    assert 0.08 < shifts.norm(dim=1).median() <= shifts.norm(dim=1).max() < 0.1 + 1e-6
    shuffled = torch.cat(clouds) + shifts[torch.randperm(350)]
    assert loss_of(attacked) > 1.03 * max(loss_of(clouds), loss_of([shuffled]))


def test_a_loss_without_a_gradient_in_the_points_is_an_error():
    model = nn.Linear(4, 1)
    with pytest.raises(GateError, match="no gradient in the points"):
        adversarial_clouds(
            model, lambda clouds: model(clouds[0].detach()).sum(), [torch.ones(5, 4)]
        )


def test_thinned_objects_have_the_density_of_a_larger_range():
    boxes = torch.tensor([[10.0, 0, 0, 2, 2, 2, 0], [0, 60, 0, 2, 2, 2, 0], [0, 10, 0, 2, 2, 2, 0]])
    counts = torch.tensor([2000, 100, 4, 300])
    cloud = torch.cat([boxes[:, :3], torch.zeros(1, 3)]).repeat_interleave(counts, dim=0)
    thinned = [as_if_farther(cloud, boxes, share=1.0) for _ in range(300)]
    kept = np.array([(each[:, 0] == 10).sum() for each in thinned])
    # Of 2,000 points at 10 m, 2,000 · (10 / r)² are left at r, which is uniform from 10 to 50 m.
    ranges_m = np.quantile(10 * np.sqrt(2000 / kept), [0.25, 0.5, 0.75])
    np.testing.assert_allclose(ranges_m, [20, 30, 40], atol=3)
    assert {int((each[:, 0] == 0).sum()) for each in thinned} == {404}
    whole = [len(as_if_farther(cloud, boxes)) == len(cloud) for _ in range(300)]
    assert np.mean(whole) == pytest.approx(0.7, abs=0.08)


def test_each_defence_does_what_it_says():
    def defended(name, cloud):
        return Defended(load_detector(PLAIN), [name]).defend(cloud)

    cloud = torch.randn(2000, 4) + torch.tensor([20, 0, 0, 0])
    gaps = (
        np.sort(cdist(cloud[:, :3], cloud[:, :3]))[:, 1:5].mean(1)
        / cloud[:, :3].norm(dim=1).numpy()
    )
    wanted = cloud[gaps <= gaps.mean() + 1.5 * gaps.std(ddof=1)]
    assert len(wanted) < 2000
    assert torch.equal(defended("outlier_removal=1.5", cloud), wanted)
    assert len(defended("subsampling=0.4", cloud)) == pytest.approx(800, abs=70)
    off = defended("noise=0.03", cloud) - cloud
    np.testing.assert_allclose(off.std(dim=0), [0.03, 0.03, 0.03, 0], rtol=0.06)
    point = torch.tensor([[0.26, -0.12, 1.0, 0.77]], requires_grad=True)
    rounded = defended("quantization=0.25", point)
    assert rounded.tolist() == [pytest.approx([0.25, 0, 1, 0.77])]
    assert torch.autograd.grad(rounded.sum(), point)[0].tolist() == [[1, 1, 1, 1]]


@pytest.mark.parametrize("defence", ["outlier_removal", "subsampling", "quantisation", "noise"])
def test_a_defended_detector_is_attacked_through_its_defence(defence):
    bench = Bench(defence=[defence], attack=["PB", "NE"], preset="smoke", frames=2)
    worker = Worker(bench.plan)
    facts = worker.prepare().models[PLAIN]
    assert (facts.draws > 1) == (defence in ("subsampling", "noise"))
    assert f"through its defences, {defence}=" in facts.notes[0]
    bench.attacker = worker.attacker(PLAIN)
    for attack in bench.plan.attacks:
        trials = bench.trials(attack)
        assert trials.fault is None
        attacked, at_random = (np.nansum(trials.matches(v).score) for v in ("attacked", "control"))
        assert attacked < 0.9 * at_random
    assert worker.invariant(PLAIN, "batched", before=1, after=1).share <= 0.05
    assert worker.invariant(PLAIN, "tiny", points=0, all_alike=False).share == 0


def test_defences_come_from_a_table_and_change_the_fingerprint():
    table = '[model.{}]\nsource = "pointpillars"\ndefence = {}\n'
    Path("robustness.toml").write_text(
        table.format("a", '["quantisation"]') + table.format("b", "[]")
    )
    run = Worker(resolve_settings({"model": ["a", "b"], "frames": 2}).plan).prepare()
    assert run.models["a"].fingerprint != run.models["b"].fingerprint
    assert isinstance(load_detector("a"), Defended)
    Path("robustness.toml").write_text('[run]\ndefence = "noise"')
    assert not isinstance(load_detector(PLAIN), Defended), "a wrapper would be defended twice"
    for written, words in (("blur", "unknown defence"), ("noise=lots", "sigma_m must be above 0")):
        with pytest.raises(GateError, match=words):
            resolve_settings({"defence": [written]})


def test_the_hardened_demo_loses_a_third_fewer_under_four_times_the_steps():
    Path("robustness.toml").write_text("[attack.PB]\nsteps = 80")
    asr, ap = [], []
    for name in (PLAIN, HARDENED):
        trials = Bench(model=[name], attack=["PB"], frames=6, probed=1).trials("perturbation")
        assert trials.fault is None
        asr.append(metrics.success_ratio(trials, "all").value)
        clean = Bench(model=[name], frames=100, glimpses=False).trials()
        ap.append(metrics.average_precision(clean, "all").value)
    assert asr[1] <= 2 / 3 * asr[0]
    assert ap[1] >= ap[0] - 0.05


def test_the_plain_demo_is_a_regression_from_the_hardened_one():
    args = "--attack", "PB", "--preset", "smoke", "-m", "not invariants"
    assert gate(*args, "--model", HARDENED, "--report-dir", "hardened").code == 0
    outcome = gate(*args, "--model", PLAIN, "--baseline", "hardened")
    assert (outcome.code, outcome.row(metric="asr", slice="all")["cause"]) == (1, "regression")
    assert {row["cause"] for row in outcome.rows()} == {None, "regression"}


@pytest.mark.parametrize("words", [[HARDENED], ["focalformer3d/demo", "--harden"]])
def test_the_training_command_hardens(words):
    outcome = run(
        "lidar-gate", "train", *words[:1], "new.safetensors", *words[1:], "--scenes=4", "--steps=8"
    )
    assert outcome.code == 0, outcome.output
    assert load_detector(words[0].removesuffix("-hardened"), "new.safetensors").classes
