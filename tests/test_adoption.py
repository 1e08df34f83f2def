"""A team's first hour: in an empty repository, with the installed command and the manual."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from command import BIN, gate, run
from safetensors.torch import load_file, save_file
from shared_data import ROOT
from test_layouts import scenes

from lidar_gate.detectors.models import demo_file

EXAMPLES = ROOT / "examples"
WORKFLOW = Path(".github/workflows/lidar-gate.yml")


def job(**env):
    """The workflow's own step, as the runner's shell takes it."""
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["robustness"]["steps"]
    (script,) = (step["run"] for step in steps if step.get("name") == "Attack the detector")
    return run(shutil.which("bash"), "-ec", script, **env)


def test_init_run_calibrate_then_a_weaker_checkpoint_turns_red_and_says_why():
    shutil.copy(demo_file("pointpillars/demo", "safetensors"), "best.safetensors")
    options = (
        "--checkpoint",
        "best.safetensors",
        "--attack",
        "pgd",
        "--preset",
        "smoke",
        "--frames",
        16,
    )
    assert run("lidar-gate", "init", *options).code == 0
    gate()
    assert run("lidar-gate", "calibrate").code == 0
    shutil.copy("reports/baseline.json", "robustness-baseline.json")
    assert gate("--reuse").code == 0

    weights = load_file("best.safetensors")
    weights["bbox_head.conv_cls.bias"] -= 1.5
    save_file(weights, "weaker.safetensors")
    Path("weaker.safetensors").replace("best.safetensors")
    red = job(PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}", PYTEST_XDIST_AUTO_NUM_WORKERS="1")
    assert red.code == 1, red.output
    assert red.row(metric="asr", slice="all")["cause"] == "regression"
    for name in ("report.html", "summary.md"):
        assert "newly lost" in Path("reports", name).read_text()


def test_init_overwrites_nothing_and_writes_either_job():
    Path("robustness.toml").write_text("# mine")
    assert "kept robustness.toml" in run("lidar-gate", "init").output
    WORKFLOW.write_text("# mine")
    run("lidar-gate", "init")
    assert Path("robustness.toml").read_text() == WORKFLOW.read_text() == "# mine"
    run("lidar-gate", "init", "--ci", "gitlab")
    (gitlab,) = yaml.safe_load(Path("lidar-gate.gitlab-ci.yml").read_text()).values()
    assert gitlab["artifacts"]["reports"] == {"junit": "reports/junit.xml"}


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on the PATH")
def test_the_workflow_passes_actionlint():
    run("lidar-gate", "init")
    subprocess.run(["actionlint", WORKFLOW], check=True)


def test_an_attack_a_dataset_and_a_criterion_of_ones_own_work_together():
    Path("data/val").mkdir(parents=True)
    for number, frame in enumerate(scenes(5)):
        np.savez(
            f"data/val/a-{number}.npz", cloud=frame.cloud, boxes=frame.boxes, labels=frame.labels
        )
    plugins = [
        shutil.copy(EXAMPLES / f"own_{n}.py", ".") for n in ("attack", "dataset", "criterion")
    ]
    Path("robustness.toml").write_text(
        f'run = {{ plugin = {plugins}, dataset = "npz", data_root = "data" }}\n'
        'limit = [{ metric = "lost_in_lane", attack = "lift", max = 0.01 }]'
    )
    outcome = gate("--model", "pointpillars/demo", "--attack", "lift", "-n", 2)
    assert outcome.code == 1, outcome.output
    assert outcome.verdicts(criterion="validity") == {"passed"}, outcome.output
    assert outcome.row(metric="asr", slice="all")["value"] > 0.05
    row = outcome.row(criterion="lane")
    assert (row["verdict"], row["limit"], row["low"] < row["value"]) == ("failed", 0.01, True)
    assert "lost in lane" in Path("reports/report.html").read_text()
    assert "5 of 5 frames, in 1 scenes" in run("lidar-gate", "inspect").output


def test_a_misspelt_hook_is_a_usage_error():
    Path("mine.py").write_text("def lidar_gate_attack(): return {}")
    outcome = gate("--plugin", "mine.py")
    assert (outcome.code, "lidar_gate_attack is none of the hooks" in outcome.output) == (4, True)


def test_init_writes_no_password_into_a_file_that_gets_committed():
    outcome = run("lidar-gate", "init", "--checkpoint", "https://me:secret@127.0.0.1/best.pth")
    assert (outcome.code, "secret" in outcome.output) == (4, False)
    assert not Path("robustness.toml").exists()
