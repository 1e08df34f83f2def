"""The shipped demos: their floors, their gate, and the command that trains them."""

from pathlib import Path

import pytest
from bench import Bench
from command import gate, run
from shared_data import KITTI, needs

import lidar_gate
from lidar_gate.criteria import metrics
from lidar_gate.detectors.models import demo_file

DEMOS = ["pointpillars/demo", "pillarnest/demo", "centerpoint/demo", "focalformer3d/demo"]


@pytest.mark.parametrize("name", [*DEMOS, "pointpillars/demo-hardened"])
def test_floors_on_unseen_simulated_scenes(name):
    trials = Bench(model=[name], frames=100).trials()
    assert metrics.average_precision(trials, "car").value >= 0.8
    assert metrics.average_precision(trials, "safety_critical").value >= 0.5
    assert demo_file(name, "safetensors").stat().st_size <= 3_000_000


@needs(KITTI)
@pytest.mark.parametrize("name", DEMOS)
def test_floors_on_real_kitti_frames(name):
    Path("robustness.toml").write_text("[criteria]\nscore_threshold = 0.3")
    trials = Bench(model=[name], dataset="kitti", data_root=KITTI, frames="all").trials()
    assert metrics.recall(trials, "car").value >= 0.85
    assert metrics.false_positives(trials, "car").value <= 3


# The quickest and the slowest, for CI's sake. The next test takes all four through every attack.
@pytest.mark.parametrize("name", [DEMOS[0], DEMOS[-1]])
def test_the_standard_gate_passes_and_tells_something(name):
    Path("robustness.toml").touch()
    outcome = run("pytest", "--model", name.removesuffix("/demo"))
    assert (outcome.code, outcome.verdicts()) == (0, {"passed"}), outcome.output
    assert outcome.summary["run"]["frames"] >= 32
    assert outcome.summary["run"]["models"][name]["demo"]
    assert f"{name} is a demo" in outcome.output
    assert len(outcome.rows(metric="asr", slice="all")) == 5
    for row in outcome.rows(metric="asr", slice="all"):
        assert row["value"] > outcome.row(metric="control", attack=row["attack"])["value"]
        assert 0.1 < row["value"] < 0.9, row


def test_all_four_stand_side_by_side():
    outcome = gate("--model", "all", "--preset", "smoke")
    assert outcome.code == 0, outcome.output
    assert outcome.verdicts(criterion="validity") == {"passed"}
    lines = outcome.output.splitlines()
    heading = next(number for number, line in enumerate(lines) if line.split()[1:] == DEMOS)
    wanted = [outcome.row(model=m, attack="detachment", metric="asr", slice="all") for m in DEMOS]
    shown = [float(word) for word in lines[heading + 3].split()[2::2]]
    assert shown == pytest.approx([row["value"] for row in wanted], abs=0.0051)


@pytest.mark.parametrize("name", DEMOS)
def test_the_training_command_writes_weights_that_load(name):
    outcome = run("lidar-gate", "train", name, "new.safetensors", "--scenes", 4, "--steps", 8)
    assert outcome.code == 0, outcome.output
    assert lidar_gate.load_detector(name, "new.safetensors").classes == (
        "Car",
        "Pedestrian",
        "Cyclist",
    )
