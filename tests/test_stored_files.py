"""A damaged robustness.toml, baseline or summary gives a named error, and never a traceback."""

import shutil
from pathlib import Path

import pytest
import scripted
from command import gate
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lidar_gate import GateError
from lidar_gate.cli.settings import resolve_settings
from lidar_gate.report.summary import read_summary

CONFIG = """[run]
defence = ["noise=0.01"]
[attack.fog_heavy]
visibility_m = 50
[[limit]]
metric = "asr"
attack = "fog"
max = 0.4
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    root = scripted.write_dataset(folder / "data", 2)
    gate(*scripted.options("Scripted", root), folder=folder)
    (folder / "reports/robustness.toml").write_text(CONFIG)
    return folder


@pytest.mark.parametrize("name", ["robustness.toml", "baseline.json", "summary.json"])
def test_a_damaged_file_is_read_or_named(made, name):
    path = Path(shutil.copy(made / "reports" / name, name))
    sound = path.read_bytes()
    data = {"dataset": "kitti", "data_root": made / "data", "model": ["pointpillars/demo"]}
    read = {
        "robustness.toml": lambda: resolve_settings(data),
        "baseline.json": lambda: resolve_settings(data | {"attack": ["PB"], "baseline": name}),
        "summary.json": lambda: read_summary(path),
    }[name]
    read()
    messages = []

    @settings(max_examples=150, suppress_health_check=list(HealthCheck))
    @given(st.integers(0, len(sound)), st.binary(max_size=3), st.booleans())
    def damage(place, noise, is_cut):
        path.write_bytes(sound[:place] + noise + (b"" if is_cut else sound[place + len(noise) :]))
        try:
            read()
        except GateError as error:
            messages.append(str(error))

    damage()
    assert len(messages) > 50
    assert [message for message in messages if name not in message] == []
