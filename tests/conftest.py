"""`pytest --help` loads this file too, so what is slow to import is imported late."""

import os

import pytest

# Processes that each spin up a thread for every core slow one another down many times over.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"


def pytest_sessionstart():
    from hypothesis import settings

    quick = {"derandomize": True, "max_examples": 60, "deadline": None, "database": None}
    settings.register_profile("quick", **quick)
    settings.load_profile("quick")


def pytest_runtest_setup(item):
    import torch

    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
