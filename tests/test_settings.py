"""Options, robustness.toml and the choice of a limit."""

import re
from pathlib import Path

import pytest
import scripted

from lidar_gate import GateError
from lidar_gate.cli.config_file import read_config
from lidar_gate.cli.settings import resolve_settings
from lidar_gate.criteria.catalog import CRITERIA, Case
from lidar_gate.datasets.catalog import choose_frames


def settings(text="", **given):
    Path("robustness.toml").write_text(text)
    return resolve_settings(given)


def case(metric="asr", slice_name="near", criterion="distance", model="pointpillars/demo"):
    return Case(model, "simulated", "perturbation", criterion, metric, slice_name)


def rules(*lines):
    return f"limit = [{', '.join('{' + line + '}' for line in lines)}]"


def test_the_rule_with_most_selectors_wins_and_of_equals_the_later():
    limits = settings(
        rules(
            'metric = "asr", slice = "near", attack = "PB", max = 0.1',
            'metric = "asr", slice = "far", max = 0.2',
            'metric = "asr", model = "pointpillars", max = 0.3',
            'metric = "asr", max = 0.4',
        )
    ).limits
    assert limits.of(case()).rule.max == 0.1
    assert limits.of(case(slice_name="far")).rule.max == 0.3
    assert limits.of(case(slice_name="mid", model="other")).rule.max == 0.4


def test_any_rule_of_the_users_beats_the_demos():
    assert settings().limits.of(case()).origin == "the demo's own limits"
    assert settings(rules('metric = "asr", max = 0.99')).limits.of(case()).rule.max == 0.99


def test_the_demos_limits_stay_on_simulated_scenes(tmp_path):
    root = scripted.write_dataset(tmp_path / "data", 1)
    limits = settings(model=["pointpillars/demo"], dataset="kitti", data_root=root).limits
    assert limits.of(case()).origin == "the default"


@pytest.mark.parametrize("model", ["pointpillars", "pillarnest", "centerpoint", "focalformer3d"])
def test_every_test_has_a_limit_that_it_can_fail(model):
    limits = settings(model=[model]).limits
    for limit in (each for tier in limits.tiers for each in tier):
        if limit.rule.metric in ("asr", "ap_drop", "confidence_drop", "ap", "recall"):
            assert 0 < limit.rule.bound < 1, limit
    for criterion in set(CRITERIA) - {"validity"}:
        for metric, slices in CRITERIA[criterion].items():
            assert all(limits.of(case(metric, name, criterion, "mine")) for name in slices)


def test_the_command_line_beats_the_file_and_the_file_the_preset():
    text = '[run]\nseed = 5\npreset = "paper"\nframes = 3\n[attack.detachment]\nmax_points = 256'
    plan = settings(text, seed="7").plan
    assert (plan.seed, len(plan.frames), plan.matching.radius_m) == (7, 3, 0.2)
    assert (plan.attacks["detachment"].max_points, plan.attacks["detachment"].steps) == (256, 64)
    assert settings("[criteria]\nmatch_radius_m = 2", preset="paper").plan.matching.radius_m == 2


def test_smoke_has_the_bounds_of_standard_with_fewer_steps():
    smoke, standard = (settings(preset=name).plan.attacks for name in ("smoke", "standard"))
    assert list(standard) == [
        "attachment",
        "detachment",
        "perturbation",
        "non_end_to_end",
        "lidattack",
    ]
    for name, budget in standard.items():
        assert smoke[name].steps < budget.steps
        assert smoke[name].model_dump(exclude={"steps"}) == budget.model_dump(exclude={"steps"})


def test_paths_in_the_file_start_from_the_file(tmp_path):
    scripted.write_dataset(tmp_path / "ci" / "data", 2)
    Path("ci/gate.toml").write_bytes(
        b'\xef\xbb\xbf[run]\r\nmodel = "pointpillars/demo"\r\n'
        b'dataset = "kitti"\r\ndata_root = "data"\r\n'
    )
    assert len(resolve_settings({"gate_config": "ci/gate.toml"}).plan.frames) == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[run", "robustness.toml: Expected ']'"),
        ("[limits]", "limits: unknown key; did you mean limit?"),
        ("[run]\npresets = 'smoke'", "run, presets: unknown key; did you mean preset?"),
        ("[run]\nframes = 0", "a whole number above 0, or all"),
        ("[attack.perturbation]\nmax_shift = 1", "did you mean max_shift_m?"),
        ("[attack.perturbation]\nmax_points = 5", "unknown budget key for perturbation"),
        ("[attack.perturbation]\nmax_shift_m = 0", "greater than 0"),
        ("[attack.perturbation]\nsteps = true", "valid integer"),
        ("[attack.pertubation]\nsteps = 5", "unknown attack 'pertubation'"),
        ("[attack.PB]\n[attack.perturbation]", "has two tables"),
        ("[criteria]\ndistance_edges_m = [30, 20, 50]", "must be above zero, and rise"),
        ("[model.a]\ncheckpoint = 'x'", "model, a, source: Field required"),
        (rules('metric = "asr"'), "limit, number 1: a limit needs either max or min"),
        (rules('metric = "asr", max = nan'), "finite number"),
        (rules('metric = "asr", max = 40'), "a fraction, not a percentage"),
        (rules('metric = "acr", max = 0.1'), "unknown metric 'acr'"),
        (rules('metric = "gradient", max = 1'), "unknown metric 'gradient'"),
        (rules('metric = "asr", max = 0.1, slice = "close"'), "unknown slice for asr 'close'"),
        (rules('metric = "asr", max = 0.1, slice = "near", criterion = "region"'), "unknown slice"),
        (rules('metric = "recall", min = 0.1, attack = "PB"'), "unknown attack for recall"),
        (rules('metric = "asr", max = 0.1, model = "pointpilars"'), "unknown model"),
        (rules('metric = "asr", max = 0.1, model = "gone.py:load"'), "no such file"),
        (rules('metric = "asr", max = 0.1, dataset = "kiti"'), "unknown dataset"),
        ("a = " + "[" * 5000, "robustness.toml"),
    ],
    ids=lambda value: value[:40],
)
def test_a_wrong_file_is_refused_by_name_and_cause(text, words):
    with pytest.raises(GateError, match=re.escape(words)) as error:
        settings(text)
    assert "robustness.toml" in str(error.value)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"model": ["pointpilars"]}, "unknown model 'pointpilars'"),
        ({"model": ["centerpoint/voxel01"]}, "centerpoint/nuscenes-voxel01"),
        ({"dataset": "kitti"}, "hv_pointpillars_secfpn_6x8_160e_kitti-3d-3class"),
        ({"dataset": "kitti", "model": ["centerpoint"]}, "has no published variant for kitti"),
        ({"dataset": "kitti", "model": ["pointpillars/demo"]}, "needs --data-root"),
        ({"model": ["focalformer3d/waymo"], "checkpoint": "robustness.toml"}, "is made for waymo"),
        ({"model": ["all"], "checkpoint": "robustness.toml"}, "is for a single model"),
        ({"checkpoint": "gone.pth"}, "gone.pth: no such checkpoint"),
        ({"data_root": "."}, "--data-root needs --dataset"),
        ({"gate_config": "gone.toml"}, "gone.toml: No such file"),
        ({"ignore_classes": ["Pedestrain"]}, "unknown class 'Pedestrain'"),
        ({"frames": "some"}, "--frames: it should be a whole number"),
        ({"seed": "-1"}, "--seed"),
        ({"preset": "quick"}, "--preset"),
        ({"device": "gpu"}, "unknown device 'gpu'"),
    ],
)
def test_a_wrong_option_is_refused(given, words):
    with pytest.raises(GateError, match=re.escape(words)):
        settings(**given)


def test_frames_are_spread_over_scenes_and_a_small_choice_is_part_of_a_large_one():
    scenes = {
        f"{scene}-{n}": scene
        for scene, size in zip("abc", (90, 5, 5), strict=True)
        for n in range(size)
    }
    six = choose_frames(scenes, 6)
    assert sorted(scenes[frame_id] for frame_id in six) == list("aabbcc")
    assert set(six) < set(choose_frames(dict(reversed(scenes.items())), 20))
    assert list(choose_frames(scenes, None)) == list(scenes)


def test_the_file_reads_the_same_however_it_is_typed():
    clean = '[run]\ndata_root = "."\ndataset = "custom"\n'
    clean += '[dataset]\nbox_z = "centre"\n[[limit]]\nmetric = "asr"\nmax = 0.4\n'
    typed = "\ufeff" + clean.upper().replace("\n", "\r\n\r\n").replace(" ", "\t").replace("_", "-")
    Path("a.toml").write_text(clean)
    Path("b.toml").write_bytes(typed.replace("ASR", "asr").encode())
    assert read_config(Path("a.toml")) == read_config(Path("b.toml"))
