"""Clouds made on one model and judged on another, surrogates, and the worst case."""

import csv
import os
from pathlib import Path

import pytest
import sabotaged
import scripted
import torch
from bench import Bench
from command import gate

from lidar_gate import GateError, load_detector
from lidar_gate.cli.settings import resolve_settings
from lidar_gate.criteria.catalog import Case
from lidar_gate.runner.worker import Worker

PLAIN, HARDENED = "pointpillars/demo", "pointpillars/demo-hardened"
QUICK = "--preset", "smoke", "--frames", 3
BLACK_BOX = f"{__file__}:OnlyPredicts"


class OnlyPredicts:
    def __init__(self, *_):
        network = load_detector(PLAIN)
        self.classes, self.predict = network.classes, network.predict


class ChokesOnMovedPoints(scripted.GivesWay):
    def predict(self, clouds):
        if clouds[0][scripted.MARKERS[-1], 2] < -0.001:
            raise RuntimeError("not one of mine")
        return self.candidates(clouds)


def test_the_matrix_is_what_each_model_finds_in_the_others_clouds():
    outcome = gate(
        *QUICK, "--model", PLAIN, "--model", HARDENED, "--attack", "PB", "-m", "transfer"
    )
    benches = {
        name: Bench(model=[name], attack=["PB"], preset="smoke", frames=3)
        for name in (PLAIN, HARDENED)
    }
    for source, judge in ((PLAIN, HARDENED), (HARDENED, PLAIN)):
        maker, other, lost, eligible = benches[source].attacker, benches[judge].attacker, 0, 0
        for scene in benches[source].scenes("perturbation"):
            clouds = [scene.cloud, maker.attacked_cloud("perturbation", scene)]
            before, after = (other.matched(scene, found) for found in other.found(clouds))
            lost, eligible = lost + (before & ~after).sum(), eligible + before.sum()
        row = outcome.row(model=judge, metric="transfer_asr")
        assert (row["value"], row["count"]) == (pytest.approx(lost / eligible, abs=0.03), eligible)
        assert outcome.summary["transfer"]["perturbation"][source][judge][0] == round(
            row["value"], 5
        )
    assert outcome.row(model=PLAIN, metric="transfer_asr")["value"] > 0
    assert "made on" in outcome.output


def test_a_model_that_fails_on_anothers_clouds_spoils_only_its_own_test(tmp_path):
    args = scripted.options("GivesWay", scripted.write_dataset(tmp_path / "data", 3))
    outcome = gate(
        *args, "--model", f"{__file__}:ChokesOnMovedPoints", "-k", "GivesWay or transfer"
    )
    sound, choking = outcome.summary["run"]["models"]
    assert "inconclusive" not in outcome.verdicts(model=sound)
    row = outcome.row(model=sound, metric="transfer_asr")
    assert (row["verdict"], f"unfinished: {choking}" in row["message"]) == ("skipped", True)
    assert outcome.row(model=choking, metric="transfer_asr")["verdict"] == "inconclusive"


class Drifts(scripted.GivesWay):
    def predict(self, clouds):
        """The environment stands for something that no fingerprint covers."""
        kept = slice(0 if os.environ.get("BLIND") else None)
        return [found.where(kept) for found in super().predict(clouds)]


def test_a_judge_that_has_changed_sees_the_reused_clouds_again(tmp_path):
    args = scripted.options("GivesWay", scripted.write_dataset(tmp_path / "data", 3))
    args = *args, "--model", f"{__file__}:Drifts", "-m", "transfer", "--reuse"

    def judged(**env):
        outcome = gate(*args, **env)
        return outcome.row(model=list(outcome.summary["run"]["models"])[1])["count"]

    assert judged() > 0
    assert judged(BLIND="1") == 0


def test_a_twin_as_surrogate_gives_the_white_box_values_and_says_that_they_are_weaker():
    args = *QUICK, "--attack", "PB", "--attack", "NE", "--attack", "LiD", "-m", "not invariants"
    wanted = gate(*args).rows(metric="asr")
    Path("reports/baseline.json").rename("own.json")
    outcome = gate(*args, "--model", BLACK_BOX, "--surrogate", "pointpillars")
    assert outcome.verdicts(criterion="validity") == {"passed"}
    for row, theirs in zip(outcome.rows(metric="asr"), wanted, strict=True):
        # The black-box attack runs on the detector itself, which has no windows.
        assert row["value"] == theirs["value"] or row["attack"] == "lidattack"
    assert [row["attack"] for row in outcome.rows(metric="coverage")] == [
        "perturbation",
        "non_end_to_end",
    ]
    words = (
        f"ran on the surrogate {PLAIN}, and not on this detector. A pass there is weaker evidence"
    )
    assert words in outcome.output
    assert all(words in Path("reports", name).read_text() for name in ("report.html", "summary.md"))

    again = gate(
        *args, "--model", BLACK_BOX, "--surrogate", "pointpillars", "--baseline", "own.json"
    )
    assert (again.code, "only one of the two made perturbation on a surrogate" in again.output) == (
        4,
        True,
    )


def borrowed_trials(model, surrogate):
    bench = Bench(model=[model], surrogate=surrogate, attack=["PB"], preset="smoke", frames=3)
    worker = Worker(bench.plan)
    worker.prepare()
    bench.attacker = worker.attacker(model)
    return bench.trials("perturbation", is_borrowed=True)


@pytest.mark.parametrize(
    ("name", "as_surrogate", "words"),
    [
        ("NoGradient", True, "got no gradient"),
        ("SeesOnlyTheObvious", True, "the surrogate does not find"),
        ("Remembers", False, "when their points are taken away"),
    ],
)
def test_a_broken_surrogate_or_detector_gives_no_pass(name, as_surrogate, words):
    broken = f"{sabotaged.__file__}:{name}"
    if not as_surrogate:
        Path("closed.py").write_text(
            f"import sabotaged\nclass Closed(sabotaged.{name}):\n    candidates = None\n"
        )
    model, surrogate = (BLACK_BOX, broken) if as_surrogate else ("closed.py:Closed", PLAIN)
    assert words in borrowed_trials(model, surrogate).fault


def test_a_detector_with_gradients_is_attacked_itself_and_a_surrogate_needs_them():
    def prepared(**given):
        return Worker(resolve_settings({"frames": 2, "attack": ["PB"], **given}).plan).prepare()

    assert prepared(surrogate=HARDENED).models[PLAIN].borrowed == ()
    with pytest.raises(GateError, match="perturbation needs the detector's candidates"):
        prepared(model=[BLACK_BOX], surrogate=f"{scripted.__file__}:BlackBox")
    with pytest.raises(GateError, match="needs --surrogate"):
        prepared(surrogate_checkpoint=torch.__file__)


def test_the_worst_case_counts_the_objects_that_no_attack_loses():
    args = *QUICK, "--attack", "PB", "--attack", "PD", "--attack", "LiD"
    for selection in ("test_survival or test_asr", "not lidattack and not invariants"):
        outcome = gate(*args, "-k", selection)
        with Path("reports/objects.csv").open(encoding="utf-8-sig") as file:
            rows = [row for row in csv.DictReader(file) if row["eligible"] == "1"]
        eligible = {(row["frame"], row["object"]) for row in rows}
        lost = {(row["frame"], row["object"]) for row in rows if row["lost"] == "1"}
        row = outcome.row(metric="survival")
        assert row["value"] == pytest.approx(1 - len(lost) / len(eligible))
        assert ("lidattack" in row["message"]) == ("not" not in selection)


def test_the_limits_of_transfer_and_survival_follow_those_on_asr():
    def limit(metric, attack, *attacks):
        limits = resolve_settings({}).limits
        return limits.of(Case("mine", "", attack, "", metric, "all"), attacks).rule

    assert limit("transfer_asr", "perturbation").max == 0.5
    Path("robustness.toml").write_text('limit = [{metric = "asr", attack = "PB", max = 0.8}]')
    assert limit("transfer_asr", "perturbation").max == 0.8
    assert limit("survival", "all", "perturbation", "lidattack").min == pytest.approx(0.1, abs=2e-4)
    Path("robustness.toml").write_text('limit = [{metric = "survival", attack = "all", min = 0.7}]')
    assert limit("survival", "all", "perturbation", "lidattack").min == 0.7
