"""What must never pass, and what a limit does, through the real command."""

from pathlib import Path

import pytest
import scripted
from command import gate

LENIENT = """
[[limit]]
metric = "asr"
max = 1.0
[[limit]]
metric = "ap_drop"
max = 1.0
"""


@pytest.fixture
def run(tmp_path):
    root = scripted.write_dataset(tmp_path / "data", frames=12)

    def run(factory, *args, config="", attack="perturbation"):
        Path("robustness.toml").write_text(LENIENT + config)
        return gate(*scripted.options(factory, root, attack), *args)

    return run


def test_a_tightened_limit_turns_exactly_its_test_red(run):
    assert run("Scripted").code == 0
    rule = '[[limit]]\nmetric = "asr"\nattack = "PB"\nslice = "mid"\nmax = 0.3\n'
    outcome = run("Scripted", "--reuse", config=rule)
    assert outcome.code == 1
    assert outcome.row(verdict="failed")["slice"] == "mid"
    assert outcome.verdicts() == {"passed", "failed"}
    assert "set by robustness.toml, limit number 3" in outcome.output


def test_a_known_failure_is_shown_but_not_red(run):
    rule = '[[limit]]\nmetric = "asr"\nslice = "mid"\nmax = 0.3\nxfail = "ticket 12"\n'
    outcome = run("Scripted", config=rule)
    assert outcome.code == 0
    assert outcome.row(verdict="failed")["xfail"] == "ticket 12"
    assert "ticket 12" in outcome.output


@pytest.mark.parametrize(
    ("factory", "words"), [("Detached", "got no gradient"), ("NotFinite", "is not finite")]
)
def test_an_attack_without_a_usable_gradient_cannot_pass(run, factory, words):
    outcome = run(factory)
    assert outcome.code == 1
    assert outcome.row(metric="gradient")["verdict"] == "failed"
    for criterion in ("classification", "localization", "distance", "density", "region"):
        assert outcome.verdicts(criterion=criterion) == {"inconclusive"}
    assert outcome.verdicts(criterion="clean") == {"passed"}
    assert words in outcome.output


def test_that_holds_for_one_selected_test_and_under_xfail(run):
    rule = '[[limit]]\nmetric = "asr"\nslice = "near"\nmax = 0.3\nxfail = "known"\n'
    outcome = run("Detached", "-k", "test_asr and near", config=rule)
    assert (outcome.code, outcome.row()["verdict"]) == (1, "inconclusive")


def test_a_detector_that_is_blind_in_a_slice_is_not_robust_there(run):
    outcome = run("BlindWhenFar", "-m", "distance")
    verdicts = {row["slice"]: row["verdict"] for row in outcome.rows()}
    assert verdicts == {"near": "passed", "mid": "passed", "far": "inconclusive"}
    assert "the clean recall 0.00" in outcome.output


def test_turned_and_swapped_boxes_fail_the_clean_tests(run):
    outcome = run("Swapped", "-m", "clean")
    assert outcome.code == 1
    assert outcome.row(metric="turned_share")["verdict"] == "failed"
    assert outcome.verdicts(metric="recall") == {"passed"}


def test_a_small_slice_is_skipped_unless_a_rule_names_it(run):
    rule = '[[limit]]\nmetric = "asr"\nslice = "far"\nmax = 1.0\n'
    outcome = run("Scripted", "--frames", 6, config=rule)
    sparse = outcome.row(slice="sparse")
    assert (sparse["verdict"], sparse["value"], sparse["count"]) == ("skipped", 1.0, 6)
    assert outcome.row(metric="asr", slice="far")["verdict"] == "inconclusive"
    assert outcome.code == 1


def test_a_run_that_measures_no_attack_fails_but_a_clean_run_does_not(run):
    outcome = run("Scripted", "--frames", 1)
    assert outcome.code == 1
    assert outcome.verdicts() == {"skipped", "passed"}
    assert "no attack test" in outcome.output
    assert run("Scripted", "-m", "clean").code == 0


def test_predict_alone_serves_lidattack(run):
    outcome = run("BlackBox", "--preset", "smoke", attack="LiD")
    assert outcome.row(metric="budget")["verdict"] == "passed"
    assert outcome.row(metric="asr", slice="all")["count"] == 48
    assert not outcome.rows(metric="gradient")


def test_class_map_and_ignored_classes(tmp_path):
    scripted.write_dataset(tmp_path / "data", frames=12)
    Path("robustness.toml").write_text(
        f"""
        [run]
        dataset = "KITTI"
        data-root = "data"
        [model.nightly]
        source = '{scripted.__file__}:Renamed'
        class_map = {{ ped = "pedestrian" }}
        """
    )
    outcome = gate("--model", "nightly", "--attack", "PB", "--ignore-classes", "cyclist")
    row = outcome.row(model="nightly", metric="asr", slice="safety_critical")
    assert (row["value"], row["count"]) == (1.0, 12)
