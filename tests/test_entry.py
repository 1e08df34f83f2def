"""The ways into the gate, and the pytest runs that it must leave alone."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import scripted
import torch
from command import gate, run
from shared_data import ROOT

UNTOUCHED = """
import sys

def test_nothing_of_the_gate(pytestconfig):
    assert "torch" not in sys.modules and "numpy" not in sys.modules
    assert not [name for name in vars(pytestconfig.option) if name.startswith("gate_")]
"""


def test_an_existing_path_after_a_space_is_not_taken_for_tests(tmp_path):
    root = scripted.write_dataset(tmp_path / "elsewhere" / "kitti é", frames=12)
    (root / "conftest.py").write_text("raise SystemExit('the data was imported')")
    (root / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    project = tmp_path / "project"
    project.mkdir()
    (project / "robustness.toml").write_text('[[limit]]\nmetric = "asr"\nmax = 0.4')
    (project / "test_own.py").write_text("def test_own(): assert False")
    options = [*scripted.options("Scripted", root), "-n", 2, "-m", "region"]

    outcome = run("pytest", *options, folder=project)
    assert (outcome.code, [row["limit"] for row in outcome.rows()]) == (0, [0.4, 0.4])
    outcome = run("pytest", *options, "--report-dir", tmp_path / "reports", folder=ROOT)
    assert " 2 passed" in outcome.output


def test_other_runs_are_untouched_even_beside_a_config():
    Path("test_own.py").write_text(UNTOUCHED)
    assert run("pytest", "--model", "pointpillars").code == 4
    Path("robustness.toml").touch()
    assert " 1 passed" in run("pytest").output
    assert "--data-root" not in run("pytest", "--help").output
    assert not Path("reports").exists()


def test_a_projects_own_model_option_still_works():
    Path("conftest.py").write_text("def pytest_addoption(parser): parser.addoption('--model')")
    Path("test_own.py").write_text(UNTOUCHED)
    assert " 1 passed" in run("pytest", "--model", "resnet").output


def test_naming_only_other_tests_is_no_pass():
    Path("test_own.py").write_text("def test_own(detector, device): assert detector.classes")
    outcome = gate("test_own.py", "--frames", 1)
    assert " 1 passed" in outcome.output
    assert (outcome.code, "no gate test was run" in outcome.output) == (1, True)


def test_listing_tests_needs_no_torch_and_writes_nothing():
    code = (
        "import sys; from lidar_gate.cli.launch import run_gate; "
        "run_gate(['--collect-only', '-q', '--model', 'all', '-m', 'centerpoint and distance']); "
        "sys.exit('torch' in sys.modules)"
    )
    outcome = run("python", "-c", code)
    assert outcome.code == 0
    assert "test_distance.py::test_asr[centerpoint/demo-perturbation-near]\n" in outcome.output
    assert "15/" in outcome.output
    assert not Path("reports").exists()


def test_a_test_id_can_be_pasted_back():
    outcome = gate("--preset", "smoke", "test_clean.py::test_recall[pointpillars/demo-none-car]")
    assert (outcome.code, outcome.row()["metric"]) == (0, "recall")


def test_the_checkout_lists_the_options():
    assert "--data-root" in run("pytest", "--help", folder=ROOT).output


@pytest.mark.parametrize(
    ("factory", "args", "words"),
    [
        ("BlackBox", [], "perturbation needs the detector's candidates()"),
        ("Scripted", ["--attack", "NE"], "non_end_to_end needs the detector's feature_module"),
        ("Renamed", [], "has no class for Pedestrian"),
        ("Percent", [], "a score that is not a number from 0 to 1"),
        ("nothing", [], "has no function nothing()"),
        ("Thing", [], "raised TypeError"),
        ("Scripted", ["--attack", "perturbaton"], "unknown attack 'perturbaton'"),
        ("Scripted", ["--split", "cut"], "000001.bin: 10 bytes is not a whole number of points"),
        pytest.param(
            "Scripted",
            ["--device", "cuda"],
            "sees 0 CUDA devices",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_what_can_be_known_early_is_one_short_error(tmp_path, factory, args, words):
    root = scripted.write_dataset(tmp_path / "data", frames=2)
    (root / "ImageSets/val.txt").write_text("0")
    (root / "ImageSets/cut.txt").write_text("0\n1")
    (root / "training/velodyne/000001.bin").write_bytes(bytes(10))
    outcome = gate(*scripted.options(factory, root), *args, "-n", 2)
    (line,) = outcome.output.strip().splitlines()
    assert (outcome.code, words in line) == (4, True), line
    assert not Path("reports").exists()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(tmp_path, source):
    def call(*args, folder=tmp_path):
        subprocess.run(list(map(str, args)), cwd=folder, check=True, capture_output=True)

    copy, venv, empty = tmp_path / "copy", tmp_path / "venv", tmp_path / "empty"
    call("git", "init", "-q", copy)
    call("git", "--git-dir", copy / ".git", "--work-tree", ROOT, "add", "-A", folder=ROOT)
    call("git", "-c", "user.name=t", "-c", "user.email=t@t", "commit", "-qm", "copy", folder=copy)
    call("git", "checkout", ".", folder=copy)
    call(sys.executable, "-m", "venv", venv)
    package = f"git+{copy.as_uri()}"
    if source == "wheel":
        call(venv / "bin/pip", "wheel", "--no-deps", copy)
        (package,) = tmp_path.glob("*.whl")
    call(venv / "bin/pip", "install", "--no-deps", package)
    # The dependencies are borrowed as a plain path, which leaves out the editable install.
    (site,) = venv.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    empty.mkdir()
    where = "import lidar_gate.plugins as p; print(p.__file__)"
    assert str(site) in run(venv / "bin/python", "-c", where, folder=empty).output
    outcome = run(venv / "bin/lidar-gate", "run", "--preset", "smoke", folder=empty)
    assert outcome.code == 0, outcome.output
    assert outcome.verdicts(metric="asr", slice="all") == {"passed"}
    (empty / "test_own.py").write_text(UNTOUCHED)
    assert " 1 passed" in run(venv / "bin/python", "-m", "pytest", folder=empty).output
