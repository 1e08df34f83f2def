"""From runs to limits, in the user's own file."""

import json
from pathlib import Path

import pytest
import scripted
from command import gate, run

from lidar_gate.cli.config_file import read_config
from lidar_gate.criteria.calibration import suggest

OWN = """\
# Ours. Do not remove.
[criteria]
min_objects = 10  # as agreed

[[Limit]]  # from the safety case
metric = "asr"
slice = "near"
attack = "PB"
dataset = "kitti"
Max = 0.45  # strict

[[Limit]]
metric = "translation_increase_m"
max = 5.0
"""


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    gate(*scripted.options("Scripted", scripted.write_dataset(folder / "data", 12)), folder=folder)
    return folder


def limits(**wanted):
    rules = read_config(Path("robustness.toml")).limit
    return [rule.bound for rule in rules if wanted.items() <= rule.model_dump().items()]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_it_keeps_the_file_and_loosens_only_when_asked(first_run, line_end):
    own = OWN.replace("\n", line_end).encode()
    Path("robustness.toml").write_bytes(own)
    outcome = run("lidar-gate", "calibrate", first_run / "reports")
    assert Path("robustness.toml").read_bytes().startswith(own), outcome.output
    assert limits(metric="asr", slice="near") == [0.45]
    assert limits(metric="asr", slice="all") == [0.54]
    assert limits(metric="translation_increase_m") == [5.0, pytest.approx(0.14, abs=0.011)]
    assert limits(metric="recall", slice="car") == [0.96]
    assert limits(metric="asr", slice="far") == [], "an ASR of 1 leaves no limit that can fail"
    assert "Lower max_shift_m (now 0.05) in [attack.perturbation]" in outcome.output

    once = Path("robustness.toml").read_bytes()
    run("lidar-gate", "calibrate", first_run / "reports", "--loosen")
    assert Path("robustness.toml").read_bytes() == once.replace(b"Max = 0.45", b"Max = 0.54")


def test_its_limits_pass_the_same_run_but_for_the_saturated_slices(first_run):
    run("lidar-gate", "calibrate", first_run / "reports")
    outcome = gate(*scripted.options("Scripted", first_run / "data"))
    assert {row["slice"] for row in outcome.rows(verdict="failed")} == {"far", "sparse"}
    assert "inconclusive" not in outcome.verdicts()


def test_several_runs_give_the_worst_and_must_be_alike(first_run):
    summary = json.loads((first_run / "reports/summary.json").read_text())
    next(row for row in summary["results"] if row["metric"] == "asr")["high"] = 0.6
    Path("other.json").write_text(json.dumps(summary))
    Path("robustness.toml").write_text('limit = [{ metric = "ap", min = 0.01 }]  # inline\n')
    assert run("lidar-gate", "calibrate", first_run / "reports", "other.json").code == 0
    assert limits(metric="asr", slice="all") == [0.64]

    summary["run"]["budgets"]["perturbation"]["max_shift_m"] = 1
    Path("other.json").write_text(json.dumps(summary))
    outcome = run("lidar-gate", "calibrate", first_run / "reports", "other.json")
    assert (outcome.code, "differ in perturbation" in outcome.output) == (4, True)


@pytest.mark.parametrize(
    ("metric", "kind", "value", "end", "wanted"),
    [
        ("asr", "max", 0.9, 1.0, 0.95),
        ("asr", "max", 0.97, 1.0, None),
        ("recall", "min", 0.1, 0.0, 0.05),
        ("recall", "min", 0.02, 0.0, None),
        ("delta_fn", "max", 2.0, 2.9, 2.5),
        ("delta_fp", "max", 2.0, 2.9, 3.4),
    ],
)
def test_no_limit_is_one_that_cannot_fail(metric, kind, value, end, wanted):
    row = {"metric": metric, "limit_kind": kind, "value": value, "low": end, "high": end}
    assert suggest([row], most_misses=3) == wanted
