"""Sharing, keeping and losing work, through the real command."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
import scripted
import torch
from command import gate, run
from kill_and_resume import results_after

from lidar_gate import GateError
from lidar_gate.runner import devices
from lidar_gate.runner.store import exclusive

FRAMES, STEPS = 12, 20


@pytest.fixture
def logged(tmp_path):
    """Runs the gate, and gives its outcome with the gradients taken on each frame."""
    root = scripted.write_dataset(tmp_path / "data", FRAMES)
    source = shutil.copy(scripted.__file__, tmp_path / "detector.py")

    def logged(*args, **env):
        Path("calls.log").write_text("")
        options = ["--model", f"{source}:Logged", *scripted.options("", root)[2:]]
        outcome = gate(*options, *args, **env)
        calls = [line.split() for line in Path("calls.log").read_text().splitlines()]
        outcome.gradients = Counter(int(frame) for frame, _ in calls)
        outcome.processes = {process for _, process in calls}
        return outcome

    return logged


def test_workers_share_the_trials_of_even_one_test(logged):
    outcome = logged("-n", 2, "-k", "test_asr and near", PAUSE_S="0.04")
    # The first two frames also serve the check of the gradient's direction.
    assert outcome.gradients == {frame: STEPS + (frame < 2) for frame in range(FRAMES)}
    assert len(outcome.processes) == 2
    assert f"trials {FRAMES}/{FRAMES}" in outcome.output
    assert " left" in outcome.output


def test_each_clean_frame_is_predicted_once_for_all_attacks_and_workers(tmp_path):
    args = scripted.options("CountsCleanCalls", scripted.write_dataset(tmp_path / "data", 6))
    assert gate(*args, "--attack", "fgsm", "--attack", "pgd", "-n", 2).rows()
    assert sorted(Path("clean.log").read_text().split()) == list("012345")


def test_only_the_selected_work_is_done(logged):
    assert not logged("-m", "clean").gradients


def test_the_values_do_not_depend_on_the_workers():
    args = "--frames", 3, "--preset", "smoke", "--attack", "PA", "--attack", "LiD"
    alone = gate(*args, OMP_NUM_THREADS="1").rows()
    assert gate(*args, "-n", 3, OMP_NUM_THREADS="1").rows() == alone
    assert gate(*args, "--seed", 1, OMP_NUM_THREADS="1").rows() != alone


def test_a_finished_run_is_taken_again_only_with_reuse(logged):
    first = logged().rows()
    again = logged("--reuse")
    assert (again.gradients, again.rows()) == ({}, first)
    assert len(logged("--frames", 2).gradients) == 2
    assert not logged("--reuse").gradients, "the smaller run deleted trials"
    # The smaller run probed two other frames, which makes two other trials.
    assert f"deleted {FRAMES + 2} trials" in run("lidar-gate", "clean").output
    assert len(logged("--reuse").gradients) == FRAMES


def test_a_stale_or_damaged_trial_is_not_taken(logged):
    args = "--frames", 4, "--reuse"
    frame_id = logged(*args).summary["run"]["frame_ids"][0]

    damaged = next(Path("reports/trials/finished").iterdir())
    damaged.write_bytes(damaged.read_bytes()[:-200])
    assert len(logged(*args).gradients) == 1

    cloud = scripted.clean_cloud(int(frame_id))
    cloud[-1, 0] += 0.01
    cloud.tofile(f"data/training/velodyne/{frame_id}.bin")
    assert list(logged(*args).gradients) == [int(frame_id)]

    assert len(logged(*args, "--seed", 1).gradients) == 4
    assert len(logged(*args, DRIFT_M="0.01").gradients) == 4
    Path("robustness.toml").write_text("[attack.PB]\nmax_shift_m = 0.04\n")
    assert len(logged(*args).gradients) == 4
    with Path("detector.py").open("a") as source:
        source.write("# changed\n")
    assert len(logged(*args).gradients) == 4
    for content in ("one", "two"):
        Path("weights").write_text(content)
        assert len(logged(*args, "--checkpoint", "weights").gradients) == 4


@pytest.mark.parametrize(
    ("mishap", "workers", "words"),
    [
        ("raise", 0, "RuntimeError: out of luck"),
        ("exit", 2, "the worker died"),
        ("hang", 0, "did not return within 2 s"),
        ("deaf", 2, "the worker died"),
    ],
)
def test_lost_work_gives_no_verdict_and_the_same_command_goes_on(logged, mishap, workers, words):
    Path("mishap").write_text(mishap)
    outcome = logged("-n", workers, "--hang-after", 2)
    assert outcome.code == 1
    assert outcome.verdicts(attack="perturbation") == {"inconclusive"}
    assert f"work is missing on 1 of {FRAMES} frames. Frame 000003" in outcome.output
    assert words in outcome.output

    Path("mishap").unlink()
    outcome = logged("-n", workers)
    assert outcome.gradients == {3: STEPS}
    assert "inconclusive" not in outcome.verdicts()


@pytest.mark.parametrize(
    ("mishap", "workers"), [("exit", 0), ("interrupt", 0), ("full", 0), ("full", 1)]
)
def test_a_broken_off_run_leaves_no_green_summary_and_keeps_its_trials(logged, mishap, workers):
    assert logged("-m", "clean").summary["passed"]
    Path("mishap").write_text(mishap)
    broken = logged("-n", workers)
    if mishap == "full":
        assert "cannot be written (File too large)" in broken.output
        assert "Traceback" not in broken.output
    assert broken.code != 0
    assert not Path("reports/summary.json").exists() or not broken.summary["passed"]

    Path("mishap").unlink()
    done = set(broken.gradients) - {3}
    assert done
    assert set(logged().gradients) == set(range(FRAMES)) - done


def test_a_run_that_cannot_even_start_leaves_no_green_summary(logged):
    assert logged("-m", "clean").summary["passed"]
    assert logged("--checkpoint", "misspelt.pth").code == 4
    assert not Path("reports/summary.json").exists()
    assert Path("reports/.previous/summary.json").exists()


def test_a_run_that_is_killed_again_and_again_ends_with_the_same_values():
    options = "--preset", "smoke", "--frames", "10", "--attack", "PD", "--attack", "LiD"
    broken, stored = results_after(5, 6, options)
    assert stored == sorted(stored)
    assert broken == results_after(0, 0, options)[0]


def test_a_second_run_shows_nothing_of_the_first_but_keeps_its_history_ids(logged):
    def history_ids():
        files = Path("reports/allure-results").glob("*-result.json")
        return [json.loads(file.read_text())["historyId"] for file in files]

    logged()
    first = history_ids()
    logged("-m", "distance")
    assert len(history_ids()) == 3
    assert set(history_ids()) < set(first)


def test_a_report_folder_holds_one_run_at_a_time(logged):
    with exclusive(Path("reports")):
        outcome = logged()
    assert outcome.code == 4
    assert "in use by another run" in outcome.output


def test_workers_take_gpus_in_turn_and_divide_the_threads(monkeypatch):
    threads = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    claimed = [str(devices.claim_device("auto", worker, workers=4)) for worker in range(4)]
    assert (claimed, threads) == (["cuda:0", "cuda:1"] * 2, [2] * 4)
    assert str(devices.choose_device("cuda:1", worker=2)) == "cuda:1"
    with pytest.raises(GateError, match="sees 2 CUDA devices"):
        devices.choose_device("cuda:2", worker=0)
