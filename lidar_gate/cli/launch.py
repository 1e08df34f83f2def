"""Starts the gate as a pytest session of its own.

pytest picks its rootdir, ini file and conftests before it knows the gate's options, and takes a
value like `--data-root /data/kitti` for a place to look. Fixing all three here makes a run the
same from any folder and in any spelling, and keeps a project's own pytest settings out of it.
"""

import importlib.util
from collections.abc import Sequence
from pathlib import Path

import pytest

PLUGIN = "lidar_gate.plugins"
CONFIG_NAME = "robustness.toml"


def suite_folder() -> Path:
    spec = importlib.util.find_spec("lidar_gate.robustness_tests")
    assert spec is not None
    assert spec.origin is not None
    return Path(spec.origin).parent


def run_gate(args: Sequence[str], plugins: Sequence[object] = ()) -> int:
    suite = suite_folder()
    fixed = ["-p", PLUGIN, "--noconftest", f"--rootdir={suite}", "-c", str(suite / "pytest.ini")]
    return pytest.main([*fixed, "-o", f"cache_dir={Path.cwd() / '.pytest_cache'}", *args], plugins)
