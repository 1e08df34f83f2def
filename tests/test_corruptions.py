"""Each corruption against its physics, worked out another way; then through the gate."""

import math
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import sabotaged
import torch
from bench import Bench
from command import gate
from scipy import integrate, optimize

from lidar_gate import Detections, GateError
from lidar_gate.attacks.catalog import ATTACKS, SEVERITIES, groups_of
from lidar_gate.attacks.corruptions import faults, weather
from lidar_gate.attacks.corruptions.rays import Rays
from lidar_gate.attacks.scene import Scene
from lidar_gate.cli.settings import resolve_settings
from lidar_gate.criteria import metrics
from lidar_gate.criteria.catalog import Case
from lidar_gate.datasets.frame import Sensor

NAMES = list(dict.fromkeys(groups_of(name)[0] for name in ATTACKS if groups_of(name)))
FLOOR = 0.9 / 120**2
# Not at the origin, as on Waymo.
SENSOR = Sensor((1.4, 0.0, 2.0), beam_spacing_deg=1.0)
ORIGIN = torch.tensor(SENSOR.origin_m)


def rays(offsets_m, intensity=200.0, boxes=()):
    """On nuScenes' scale of intensity, and with a fifth column."""
    xyz_m = torch.as_tensor(offsets_m, dtype=torch.float32) + ORIGIN
    rest = torch.stack([torch.as_tensor(intensity).expand(len(xyz_m)), xyz_m[:, 0] * 0 + 0.25], 1)
    boxes = torch.tensor(boxes).reshape(-1, 7)
    labels = torch.zeros(len(boxes), dtype=torch.long)
    nothing, rng = Detections(boxes, labels, labels), np.random.default_rng(0)
    cloud = torch.cat([xyz_m, rest], dim=1)
    return Rays(Scene(cloud, boxes, labels, labels == 0, nothing, 2.0, 0.1, None, rng, SENSOR))


def around(range_m, count=20_000):
    turn = torch.linspace(0, math.tau, count)
    return torch.stack([turn.cos(), turn.sin(), 0 * turn], 1) * torch.as_tensor(range_m)[..., None]


def ranges_m(edit):
    return (edit.points[:, :3] - ORIGIN).norm(dim=1)


def assert_on_their_rays(clean, edit):
    before, after = (each[:, :3] - ORIGIN for each in (clean.scene.cloud, edit.points))
    assert torch.cosine_similarity(before, after).min() > 1 - 1e-5
    assert (ranges_m(edit) <= clean.range_m + 1e-4).all()
    assert (edit.points[:, 4] == 0.25).all()


def test_fog_dims_by_the_visibility_there_and_back():
    """Over the meteorological optical range, a twentieth of the light gets through."""
    edit = weather.fog(rays(around(10.0)), visibility_m=20)
    np.testing.assert_allclose(edit.points[:, 3], 200 / 20, rtol=1e-4)
    assert not edit.lost.any()
    # 0.9 · 20^(-2R/600) / R² meets the floor at 80.4 m. A dark target's echo does so much sooner.
    assert not weather.fog(rays(around(79.0)), 600).lost.any()
    assert weather.fog(rays(around(100.0)), 600).lost.float().mean() > 0.5
    dark = weather.fog(rays(around(60.0), torch.tensor([200.0, 0]).repeat(10_000)), 600).lost
    assert (dark[::2].any(), dark[1::2].float().mean() > 0.5) == (False, True)


def test_fogs_own_echo_takes_over_where_the_lidar_equation_says():
    alpha, width_s, light = math.log(20) / 50, 20e-9, 299_792_458

    def echo(at_m):
        def from_depth(r):
            pulse = math.sin(math.pi * (at_m - r) / (light * width_s)) ** 2
            return pulse * min(1, (r - 0.9) / 0.1) * math.exp(-2 * alpha * r) / r**2 * 2 / light

        return integrate.quad(from_depth, max(0.9, at_m - light * width_s), at_m, epsabs=0)[0]

    peak = optimize.minimize_scalar(lambda at_m: -1e9 * echo(at_m), bounds=(1, 10))
    soft = 0.046 / 50 / (1e-6 / math.pi) * echo(peak.x)
    edge_m = optimize.brentq(lambda r: soft * r**2 - math.exp(-2 * alpha * r), 5, 100)

    clean = rays(around(torch.linspace(10, 80, 20_000)))
    edit = weather.fog(clean, visibility_m=50)
    moved = ranges_m(edit) < clean.range_m - 0.01
    assert float(clean.range_m[moved].min()) == pytest.approx(edge_m, abs=0.3)
    assert moved[clean.range_m > edge_m + 0.3].all()
    assert float(ranges_m(edit)[moved].median()) == pytest.approx(peak.x, abs=0.15)
    assert_on_their_rays(clean, edit)


@pytest.mark.parametrize("rate", [0.5, 4.0])
def test_snow_hides_as_many_rays_as_flakes_thrown_one_by_one(rate):
    rng, beams, target_m = np.random.default_rng(1), 20_000, 30.0
    per_mm = 2.55 * rate**-0.48
    per_m3, volume_m3 = 3800 * rate**-0.87 / per_mm, math.pi / 12 * 0.003**2 * target_m**3
    beam = np.repeat(np.arange(beams), rng.poisson(per_m3 * volume_m3, beams))
    at_m = target_m * rng.random(len(beam)) ** (1 / 3)
    width_m = rng.exponential(1 / per_mm, len(beam)) * 10 ** (1 / 3) / 1000
    alpha = per_m3 * 2 * (math.pi / 4 * width_m**2).mean()
    echo = 0.9 * np.minimum(1, width_m / (0.003 * at_m)) ** 2 * np.exp(-2 * alpha * at_m) / at_m**2
    through = math.exp(-2 * alpha * target_m)
    wanted = len(set(beam[(at_m > 1.5) & (echo > 0.9 * through / target_m**2)])) / beams

    clean = rays(around(target_m, 60_000))
    edit = weather.snow(clean, rate)
    hidden = ranges_m(edit) < target_m - 0.01
    assert float(hidden.float().mean()) == pytest.approx(wanted, rel=0.12)
    np.testing.assert_allclose(edit.points[~hidden, 3], 200 * through, rtol=0.01)
    assert ranges_m(edit).min() >= 1.5 - 1e-3
    assert_on_their_rays(clean, edit)


def test_wet_ground_follows_fresnel_on_a_slope_and_spares_the_rest():
    xy_m = torch.cartesian_prod(torch.arange(-60.0, 61), torch.arange(-10.0, 11))
    road_m = torch.cat([xy_m, -2 + 0.02 * xy_m[:, 1:]], dim=1)
    wall_m = road_m[:200] + torch.tensor([0, 0, 1.5])
    clean = rays(torch.cat([road_m, wall_m]))
    edit = weather.wet_ground(clean, water_mm=1.2)
    kept = edit.points[:, 3] / 200
    assert (kept[len(road_m) :] == 1).all()
    assert torch.equal(edit.points[:, :3], clean.scene.xyz_m)

    for row in (len(road_m) // 2 + 21 * 3, len(road_m) // 2 + 21 * 20):
        incidence = math.atan2(float(road_m[row, 0]), 2)
        refracted = math.asin(math.sin(incidence) / 1.33)
        s, p = (f(incidence - refracted) / f(incidence + refracted) for f in (math.sin, math.tan))
        bounces = [(1 - r**2) ** 2 * (0.9 * r**2) ** n for r in (s, p) for n in range(60)]
        assert float(kept[row]) == pytest.approx(sum(bounces) / 2, rel=0.01)
    half_wet = weather.wet_ground(clean, water_mm=0.6).points[:, 3] / 200
    torch.testing.assert_close(half_wet, (1 + kept) / 2)
    assert edit.lost[clean.range_m > 55][:-200].float().mean() > 0.5
    assert not edit.lost[clean.range_m < 20].any()


def test_motion_blur_has_its_spread_on_every_axis():
    clean = rays(around(20.0))
    off = faults.motion_blur(clean, 0.06).apply(clean.scene.cloud) - clean.scene.cloud
    np.testing.assert_allclose(off.std(dim=0), [0.06, 0.06, 0.06, 0, 0], rtol=0.03)
    np.testing.assert_allclose(off.mean(dim=0), 0, atol=0.002)


def rings():
    """32 beams a degree apart, each with 100 points at any range."""
    up = torch.arange(-20.5, 11).deg2rad().repeat_interleave(100)
    direction = around(up.cos(), len(up)) + up.sin()[:, None] * torch.tensor([0, 0, 1])
    return rays(direction * torch.tensor(np.random.default_rng(0).uniform(3, 60, (len(up), 1))))


def test_missing_beams_go_whole_and_at_random():
    lost = faults.missing_beams(rings(), 0.25).lost.view(32, 100)
    assert (lost.all(dim=1) == lost.any(dim=1)).all()
    assert lost[:, 0].sum() == 8
    assert len(lost[:, 0].nonzero()[:, 0].diff().unique()) > 1


def test_a_lower_resolution_keeps_evenly_spaced_beams():
    kept = ~faults.low_resolution(rings(), 4).lost.view(32, 100)
    assert (kept.all(dim=1) == kept.any(dim=1)).all()
    assert kept[:, 0].nonzero()[:, 0].diff().tolist() == [4] * 7


def test_crosstalk_ends_rays_early_at_any_range_alike():
    clean = rays(around(41.5))
    edit = faults.crosstalk(clean, 0.2)
    false_m = ranges_m(edit)[ranges_m(edit) < 41.49]
    assert (len(false_m) / 20_000, edit.lost.any()) == (pytest.approx(0.2, abs=0.01), False)
    quartiles_m = false_m.quantile(torch.tensor([0.25, 0.5, 0.75]))
    np.testing.assert_allclose(quartiles_m, [11.5, 21.5, 31.5], atol=1)
    assert_on_their_rays(clean, edit)


def test_an_incomplete_echo_takes_its_share_of_each_object_and_mostly_the_dark_points():
    places_m = [[10.0, 0, 0]] * 400 + [[0, 20.0, 0]] * 40 + [[-5.0, 0, 0]] * 60
    boxes = [[11.4, 0, 2, 1, 1, 1, 0], [1.4, 20, 2, 1, 1, 1, 0]]
    clean = rays(places_m, torch.tensor([200.0, 20]).repeat(250), boxes)
    lost = faults.incomplete_echo(clean, 0.75).lost
    assert [int(each.sum()) for each in lost.split([400, 40, 60])] == [300, 30, 0]
    assert lost[1:400:2].sum() > 1.5 * lost[:400:2].sum()


@cache
def demo():
    return Bench(attack=["corruptions"], frames=12, glimpses=False)


@pytest.mark.parametrize("name", NAMES)
def test_it_gets_worse_with_severity(name):
    bench, damage, losses = demo(), [], []
    for attack in (f"{name}_{severity}" for severity in SEVERITIES):
        scenes = bench.scenes(attack)
        edits = [ledger.edit for ledger in bench.attacker.search(attack, scenes)]
        change = [
            (edit.points - scene.cloud).abs() for edit, scene in zip(edits, scenes, strict=True)
        ]
        damage.append(
            float(sum(c.sum() + e.lost.sum() for c, e in zip(change, edits, strict=True)))
        )
        found = bench.attacker.found([edit.apply(None) for edit in edits])
        kept = [bench.attacker.matched(*pair).sum() for pair in zip(scenes, found, strict=True)]
        losses.append(-sum(kept))
    assert 0 < damage[0] < damage[1] < damage[2]
    assert losses == sorted(losses)
    assert losses[0] < losses[2]


@pytest.mark.parametrize("name", NAMES)
def test_odd_clouds_stay_finite_and_on_their_device(name):
    attack = f"{name}_heavy"
    scene = demo().scenes(attack)[0]
    for cloud in (scene.cloud[:1], 0 * scene.cloud[:9], scene.cloud * torch.tensor([1, 1, 1, 0])):
        with torch.device("meta"):
            (ledger,) = demo().attacker.search(attack, [replace(scene, cloud=cloud)])
        assert ledger.edit.apply(cloud).isfinite().all()


def test_a_corruption_that_changes_nothing_is_invalid():
    Path("robustness.toml").write_text("[attack.crosstalk_light]\nshare = 1e-9")
    trials = Bench(attack=["crosstalk_light"], frames=2, glimpses=False).trials("crosstalk_light")
    assert "changed no point" in trials.fault
    assert metrics.success_ratio(trials, "all").value == 0


@pytest.mark.parametrize("name", ["Remembers", "NeverLetsGo"])
def test_a_detector_that_ignores_the_cloud_is_not_resilient(name):
    bench = Bench(model=[f"{sabotaged.__file__}:{name}"], attack=["fog"], frames=2, probed=2)
    assert "when their points are taken away" in bench.trials("fog_heavy").fault


def test_names_select_and_limit_their_severities():
    Path("robustness.toml").write_text(
        'limit = [{metric = "asr", attack = "corruptions", max = 0.3},'
        '{metric = "asr", attack = "Wet-Ground", max = 0.2}]'
    )
    settings = resolve_settings({"attack": ["wet-ground", "PA", "snow_heavy"]})
    wet = [f"wet_ground_{severity}" for severity in SEVERITIES]
    assert list(settings.plan.attacks) == ["attachment", "snow_heavy", *wet]
    cases = (Case("m", "", name, "", "asr", "all") for name in settings.plan.attacks)
    assert [settings.limits.of(case).rule.max for case in cases] == [0.5, 0.3, 0.2, 0.2, 0.2]
    assert len(resolve_settings({"attack": ["corruptions"]}).plan.attacks) == 24
    Path("robustness.toml").write_text("[attack.fog]\nvisibility_m = 50")
    with pytest.raises(GateError, match="each severity has its own table, as fog_light"):
        resolve_settings({})


def test_the_gate_gives_the_resilience_rate_and_the_corruption_error():
    args = "--attack", "fog", "--attack", "crosstalk_heavy", "--frames", 5, "-m", "not invariants"

    def aps(outcome):
        (facts,) = outcome.summary["run"]["models"].values()
        drops = [row["value"] for row in outcome.rows(metric="ap_drop", slice="all")]
        return facts["clean"]["overall"]["mAP"] * (1 - np.array(drops)), np.mean(drops)

    old = gate(*args)
    assert old.verdicts(criterion="validity") == {"passed"}
    theirs, mean_drop = aps(old)
    assert old.row(metric="resilience")["value"] == pytest.approx(1 - mean_drop)
    assert not old.rows(metric="corruption_error")
    assert "Resilience rates" in Path("reports/report.html").read_text()

    Path("reports/baseline.json").rename("old.json")
    new = gate(*args, "--baseline", "old.json", "--model", "pillarnest")
    ours = aps(new)[0]
    errors = [(1 - ours[part]).sum() / (1 - theirs[part]).sum() for part in (slice(3), slice(3, 4))]
    row = new.row(metric="corruption_error")
    assert row["value"] == pytest.approx(np.mean(errors), abs=1e-3)
    assert row["verdict"] == ("failed" if np.mean(errors) > 1.2 else "passed")
