"""A version against its baseline: statistics, tricks that must not help, and the command."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import sabotaged
import scripted
from command import gate
from regression_power import comparison_with, rates, trials_of
from scipy import stats

from lidar_gate import GateError
from lidar_gate.cli.settings import resolve_settings
from lidar_gate.criteria import metrics
from lidar_gate.criteria.catalog import CRITERIA, WITHOUT_ATTACK, Case
from lidar_gate.criteria.regression import significance

OVERALL = Case("", "", "0", "classification", "asr", "all")
RNG = np.random.default_rng(0)
CLEAN = RNG.uniform(0.2, 0.9, (30, 10))
ATTACKED = CLEAN * RNG.uniform(0.1, 0.7, (30, 10))
FALSE = RNG.uniform(0.02, 0.3, (30, 3))


def version(clean=CLEAN, attacked=ATTACKED, false=None):
    return trials_of(
        {"clean": clean, **dict.fromkeys(["attacked", "inner", "outer"], attacked)}, false
    )


def change(old, new):
    return comparison_with("0", old).change(OVERALL, metrics.success_ratio(new, "all"), new, True)


def test_alarms_power_and_coverage():
    """A tenth of the pairs of `python benchmarks/regression_power.py`, with room for that."""
    measured = rates(200)
    assert measured["false alarms"] <= 0.05 + 2 * (0.05 * 0.95 / 200) ** 0.5
    assert measured["caught"] >= 0.85
    assert 0.92 < measured["coverage of ASR"] < 0.97
    assert 0.92 < measured["coverage of its change"] < 0.97


def test_the_false_alarms_of_all_tests_add_up_to_five_percent():
    cases = [
        Case("", "", "", criterion, metric, name)
        for criterion in CRITERIA.keys() - {"validity", "invariants", "transfer", "overall"}
        for metric, names in CRITERIA[criterion].items()
        for name in names * (1 if criterion in WITHOUT_ATTACK else 5)
    ]
    assert 2 * sum(significance(case, 2, 5) for case in cases) == pytest.approx(0.05)


def test_on_equal_frames_it_is_the_paired_t_test():
    measured = change(version(), version(attacked=0.8 * ATTACKED))
    before, after = ((each > 0.15).mean(axis=1) for each in (ATTACKED, 0.8 * ATTACKED))
    assert (measured.low, measured.high) == pytest.approx(
        stats.ttest_rel(before, after).confidence_interval()
    )
    assert measured.newly_lost_count == round(10 * (before - after).sum())
    assert measured.regressed


def test_a_change_beyond_noise_but_within_the_tolerance_is_no_regression():
    clean, attacked = np.full((300, 10), 0.9), np.full((300, 10), 0.5)
    worse = attacked.copy()
    worse[::7, 0] = 0
    measured = change(version(clean, attacked), version(clean, worse))
    assert (measured.low > 0.01, measured.regressed) == (True, False)


def test_not_finding_the_hard_objects_gains_nothing():
    blind = version(CLEAN * (ATTACKED > 0.15), ATTACKED)
    assert metrics.success_ratio(blind, "all").value == 0
    assert change(version(), blind).difference == 0


@pytest.mark.parametrize("false", [FALSE, None], ids=["false positives", "none"])
@pytest.mark.parametrize("inflate", [np.sqrt, lambda s: 3 * s / (1 + 2 * s)], ids=["root", "odds"])
def test_inflated_scores_gain_nothing_and_hide_nothing(inflate, false):
    def inflated(attacked):
        return version(
            inflate(CLEAN), inflate(attacked), false if false is None else inflate(false)
        )

    old, same = version(false=false), inflated(ATTACKED)
    assert metrics.success_ratio(same, "all").value < metrics.success_ratio(old, "all").value - 0.2
    assert change(old, same).difference == pytest.approx(0, abs=0.02)
    assert change(old, inflated(0.7 * ATTACKED)).regressed


def test_a_version_that_is_surer_only_of_true_objects_is_not_penalised():
    measured = change(version(false=FALSE), version(np.sqrt(CLEAN), ATTACKED, FALSE))
    assert (measured.difference, measured.score_threshold) == (0, None)


def test_a_weaker_version_turns_the_run_red_and_the_baseline_stays():
    def run(weaker_by, *args):
        Path("weights").write_text(str(weaker_by))
        model = "--model", f"{sabotaged.__file__}:Weaker", "--checkpoint", "weights"
        return gate(*model, "--attack", "fgsm", "-k", "test_asr and all or test_recall", *args)

    Path("robustness.toml").write_text('limit = [{metric = "asr", max = 0.99, xfail = "known"}]')
    assert run(0, "--frames", 14).code == 0
    stored = Path("reports/baseline.json").read_bytes()
    same = run(0, "--baseline", "reports", "--seed", 1)
    assert (same.code, same.summary["run"]["frames"]) == (0, 14), same.output
    assert 0.02 < same.row(metric="asr")["baseline"]["detectable"] < 0.2

    weaker = run(1.2, "--baseline", "reports")
    row = weaker.row(metric="asr")
    assert (weaker.code, row["verdict"], row["baseline"]["regressed"]) == (1, "failed", True)
    assert row["baseline"]["newly_lost"][0] in weaker.output
    assert Path("reports/baseline.json").read_bytes() == stored
    assert Path("reports/baseline.new.json").read_bytes() != stored
    left_out = run(0, "--baseline", "reports", "-k", "near and test_asr")
    assert left_out.verdicts() == {"inconclusive"}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    gate(*scripted.options("Scripted", scripted.write_dataset(folder / "data", 12)), folder=folder)
    return folder


@pytest.mark.parametrize(
    ("given", "config", "words"),
    [
        ({"frames": 5}, "", "other frames: 12 there and 5 here"),
        ({"attack": ["PB", "pgd"]}, "", "no valid run of pgd"),
        ({"preset": "smoke"}, "", "perturbation's steps is 20 there, and 5 here"),
        ({}, "[attack.PB]\nmax_shift_m = 0.04", "max_shift_m is 0.05 there, and 0.04 here"),
        ({}, "[criteria]\nscore_threshold = 0.2", "score_threshold is 0.15 there, and 0.2 here"),
        ({"model": ["pointpillars/demo", "centerpoint/demo"]}, "", "no model pointpillars/demo"),
        ({"baseline": "older.json"}, "", "perturbation's version is 0 there"),
        ({"baseline": "newer.json"}, "", "in format 2"),
        ({"baseline": "summary.json"}, "", "this is a summary"),
        ({"baseline": "cut.json"}, "", "cut.json: not a baseline.json"),
    ],
)
def test_a_baseline_made_otherwise_is_refused(first_run, given, config, words):
    shutil.copytree(first_run / "reports", ".", dirs_exist_ok=True)
    text = Path("baseline.json").read_text()
    Path("older.json").write_text(re.sub(r'"version":\d+', '"version":0', text))
    Path("newer.json").write_text(json.dumps(json.loads(text) | {"format": 2}))
    Path("cut.json").write_text(text[:-9])
    Path("robustness.toml").write_text(config)
    usual = {"dataset": "kitti", "data_root": first_run / "data", "attack": ["PB"], "baseline": "."}
    with pytest.raises(GateError, match=words):
        resolve_settings({"model": ["pointpillars/demo"], **usual, **given})


def test_other_data_under_the_same_names_is_refused(first_run):
    root = Path(shutil.copytree(first_run / "data", "data"))
    args = *scripted.options("Renamed", root), "--baseline", first_run / "reports"
    assert (
        "it tests Car, Pedestrian, Cyclist" in gate(*args, "--ignore-classes", "pedestrian").output
    )
    labels = root / "training/label_2/000004.txt"
    labels.write_text(labels.read_text().replace(" 25 ", " 25.2 "))
    outcome = gate(*scripted.options("Scripted", root), *args[-2:])
    assert (outcome.code, "the labels of frame 000004" in outcome.output) == (4, True)
