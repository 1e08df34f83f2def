"""Every layout: simulated scenes read back the same, and a damaged file gives a named error."""

import pickle
from dataclasses import replace
from functools import cache

import layouts
import numpy as np
import pytest
from command import gate
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lidar_gate import GateError
from lidar_gate.datasets.catalog import DATASETS
from lidar_gate.datasets.frame import Sweeps
from lidar_gate.datasets.pickles import read_pickle
from lidar_gate.datasets.simulated.dataset import Simulated

every_layout = pytest.mark.parametrize(
    ("name", "write", "layout"), layouts.LAYOUTS, ids=[f"{n}-{v}" for n, _, v in layouts.LAYOUTS]
)


@cache
def scenes(count=3):
    return [Simulated(None, "val").read(f"val-{number:05}") for number in range(count)]


def read_all(name, root):
    dataset = DATASETS[name].open(root, "val")
    frame_ids = list(dataset.scenes())
    dataset.narrow(frame_ids)
    dataset = pickle.loads(pickle.dumps(dataset))
    # Backwards, which is the hard way through a parquet file.
    return [dataset.read(frame_id, Sweeps(0)) for frame_id in reversed(frame_ids)][::-1]


@every_layout
def test_simulated_scenes_read_back_the_same(tmp_path, name, write, layout):
    root = tmp_path / "mes données"
    write(root, scenes(), layout)
    before = sorted(root.rglob("*"))
    for frame, wanted in zip(read_all(name, root), scenes(), strict=True):
        scale = [1, 1, 1, 255 if name == "nuscenes" else 1]
        assert frame.cloud.shape[1] == (5 if name in ("nuscenes", "waymo") else 4)
        assert frame.cloud.dtype == frame.boxes.dtype == np.float32
        np.testing.assert_allclose(frame.cloud[:, :4] / scale, wanted.cloud, atol=1e-4)
        np.testing.assert_allclose(frame.boxes[:, :6], wanted.boxes[:, :6], atol=1e-4)
        np.testing.assert_allclose(
            *(np.exp(1j * f.boxes[:, 6]) for f in (frame, wanted)), atol=1e-5
        )
        names = layouts.NUSCENES_NAMES if name == "nuscenes" else layouts.NAMES
        assert [DATASETS[name].classes[n] for n in frame.labels] == [
            names[n] for n in wanted.labels
        ]
    assert sorted(root.rglob("*")) == before


@every_layout
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_gives_frames_or_a_named_error(tmp_path, name, write, layout):
    whole = scenes()[0]
    small = replace(whole, cloud=whole.cloud[::2000], boxes=whole.boxes[:3], labels=np.arange(3))
    write(tmp_path, [small], layout)
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file())

    @settings(max_examples=150, suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=True), st.binary(max_size=4), st.booleans())
    def damage(rng, noise, is_cut):
        path = rng.choice(files)
        sound = path.read_bytes()
        place = rng.randint(0, len(sound))
        path.write_bytes(sound[:place] + noise + (b"" if is_cut else sound[place + len(noise) :]))
        try:
            frames, message = read_all(name, tmp_path), str(tmp_path)
        except GateError as error:
            frames, message = [], str(error)
        finally:
            path.write_bytes(sound)
        assert str(tmp_path) in message
        assert all(np.isfinite(f.cloud).all() and np.isfinite(f.boxes).all() for f in frames)

    damage()


@pytest.mark.parametrize("module", [b"numpy.core", b"numpy._core"])
def test_pickles_of_either_numpy_are_read(tmp_path, module):
    written = pickle.dumps([np.arange(3.0), np.float32(2)], protocol=2)
    written = written.replace(b"numpy._core", b"numpy.core").replace(b"numpy.core", module)
    (tmp_path / "infos.pkl").write_bytes(written)
    array, scalar = read_pickle(tmp_path / "infos.pkl")
    assert (array.tolist(), scalar) == ([0, 1, 2], 2)


@pytest.mark.parametrize(
    ("name", "write", "layout", "words"),
    [
        ("waymo", layouts.waymo_v2, "v2", "not by the official binary"),
        ("nuscenes", layouts.nuscenes_tables, "tables", "NDS"),
        ("custom", layouts.custom, "pcd", "mAP"),
    ],
)
def test_the_gate_scores_a_part_of_the_split(tmp_path, name, write, layout, words):
    write(tmp_path / "data", scenes(4), layout)
    data = "--dataset", name, "--data-root", "data", "--frames", 3
    ignored = ["--ignore-classes", "motorcycle"] * (name == "nuscenes")
    outcome = gate("--model", "pointpillars/demo", *data, *ignored, "--attack", "fgsm")
    assert "on 3 of the split's 4 frames" in outcome.output
    assert words in outcome.output
    assert outcome.row(metric="ap", slice="car")["value"] > 0.4
    assert outcome.row(metric="ap_drop", slice="car")["value"] > 0
