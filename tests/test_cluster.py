"""--scheduler, against the real `dask scheduler` and `dask worker`."""

import os
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import scripted
from command import gate
from local_cluster import local_cluster

FRAMES = 8
DEMO = (
    "--frames",
    3,
    "--preset",
    "smoke",
    "--attack",
    "PA",
    "--attack",
    "PB",
    "--attack",
    "fog_heavy",
)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PAUSE_S", "0.03")
    with local_cluster(tmp_path / "dask", workers=0) as cluster:
        yield cluster


@pytest.fixture
def logged(tmp_path):
    root = scripted.write_dataset(tmp_path / "data", FRAMES)
    source = shutil.copy(scripted.__file__, tmp_path / "detector.py")
    return ["--model", f"{source}:Logged", *scripted.options("", root)[2:]]


def calls():
    log = Path("calls.log")
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_two_workers_give_the_local_values(cluster):
    cluster.add_workers(2)
    wanted = gate(*DEMO)
    outcome = gate(*DEMO, "--scheduler", cluster.address, "-n", 2)
    assert (outcome.code, outcome.rows()) == (wanted.code, wanted.rows()), outcome.output
    assert "passed" in outcome.verdicts(criterion="invariants")


def test_a_run_survives_a_killed_worker_and_the_next_one_sees_new_code(cluster, logged):
    wanted = gate(*logged, PAUSE_S="0").rows()
    Path("calls.log").unlink()
    cluster.add_workers(2)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(gate, *logged, "--scheduler", cluster.address)
        # Each frame's search takes 20 gradients, so both workers are then in the midst of one.
        until(lambda: len({process for frame, process in calls() if int(frame) > 1}) == 2)
        cluster.workers[0].kill()
        assert running.result().rows() == wanted
    assert len({process for _, process in calls()}) == 2, "a worker loaded the detector again"

    Path("calls.log").unlink()
    assert gate(*logged, "--scheduler", cluster.address, "--reuse").rows() == wanted
    assert not calls()
    with Path("detector.py").open("a") as source:
        source.write("Logged = BlindWhenFar\n")
    changed = gate(*logged, "--scheduler", cluster.address, "--reuse")
    assert changed.row(metric="recall", slice="far")["value"] == 0


def test_a_detector_that_kills_its_process_costs_one_trial(cluster, logged):
    cluster.add_workers(1, env=os.environ | {"PAUSE_S": "0"})
    Path("mishap").write_text("exit")
    outcome = gate(*logged, "--scheduler", cluster.address)
    assert (outcome.code, outcome.verdicts(attack="perturbation")) == (1, {"inconclusive"})
    assert f"missing on 1 of {FRAMES} frames. Frame 000003: the worker died" in outcome.output


def test_a_worker_that_lacks_something_says_so_before_any_attack(cluster, logged, tmp_path):
    """Only the client has the folder `code` on its path, and only it can see `own.pth`."""
    Path("code").mkdir()
    shutil.copy(scripted.__file__, "code/mine.py")
    Path("own.pth").touch()
    cluster.add_workers(1)
    options = *logged[2:], "--scheduler", cluster.address
    outcome = gate("--model", "mine:Logged", *options, PYTHONPATH="code")
    assert (outcome.code, "No module named 'mine'" in outcome.output) == (4, True), outcome.output
    outcome = gate(*logged[:2], *options, "--checkpoint", "/proc/self/cwd/own.pth")
    assert outcome.code == 4, outcome.output
    assert "cannot serve this run: /proc/self/cwd/own.pth: no such file" in outcome.output
    assert not calls()


def test_a_lost_scheduler_ends_the_run_in_one_line(cluster, logged):
    cluster.add_workers(1)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(gate, *logged, "--scheduler", cluster.address)
        until(lambda: len(calls()) > 30)
        cluster.scheduler.kill()
        outcome = running.result()
    assert (outcome.code, f"the cluster at {cluster.address} failed" in outcome.output) == (2, True)
    assert not outcome.summary["passed"]
    assert list(Path("reports/trials/unfinished").iterdir())


def test_no_scheduler_and_no_worker_are_usage_errors(cluster):
    outcome = gate("--scheduler", cluster.address, "--hang-after", 1, "--frames", 1)
    assert (outcome.code, "has had no worker for 1 s" in outcome.output) == (4, True), (
        outcome.output
    )
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        outcome = gate("--scheduler", f"tcp://127.0.0.1:{closed.getsockname()[1]}", "--frames", 1)
    assert (outcome.code, "no Dask scheduler answers there" in outcome.output) == (4, True)
    assert "Traceback" not in outcome.output
