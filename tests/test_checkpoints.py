"""Checkpoints as they are published, and as they go wrong."""

import collections
import functools
import http.server
import os
import re
import sys
import threading
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from command import gate, run

from lidar_gate import GateError, load_detector
from lidar_gate.datasets.simulated.dataset import Simulated
from lidar_gate.detectors.built_in import file_shapes
from lidar_gate.detectors.checkpoints import read_checkpoint
from lidar_gate.detectors.downloads import download
from lidar_gate.detectors.models import demo_file
from lidar_gate.detectors.nets.layers import to_gate_boxes
from lidar_gate.detectors.variants import VARIANTS

DEMO = "centerpoint/demo"
VOXEL01, VOXEL0075 = "centerpoint/nuscenes-voxel01", "centerpoint/nuscenes-voxel0075"
NEW_BOXES, OLD_BOXES = "pointpillars/nuscenes-secfpn", "pointpillars/nuscenes-secfpn-fp16"


def demo_weights():
    return dict(read_checkpoint(demo_file(DEMO, "safetensors")).weights)


def boxes_from(checkpoint=None):
    cloud = torch.from_numpy(Simulated(None, "val").read("val-00000").cloud)
    return load_detector(DEMO, checkpoint).predict([cloud])[0].on_host().above(0.5)


def saved(content, name="weights.pth", **options):
    torch.save(content, name, **options)
    return name


def blank(variant, name="weights.pth", **meta):
    shapes = file_shapes(VARIANTS[variant]).items()
    return saved(
        {"state_dict": {k: torch.ones(()).expand(s) for k, s in shapes}, "meta": meta}, name
    )


@pytest.mark.parametrize("axes", [(0, 1, 2, 3, 4), (4, 0, 1, 2, 3), (0, 1, 2, 4, 3)])
@pytest.mark.parametrize("zipped", [True, False])
def test_each_sparse_layout_and_a_module_prefix_give_the_same_boxes(axes, zipped):
    weights = {
        f"module.{key}": value.permute(axes).contiguous() if value.dim() == 5 else value
        for key, value in demo_weights().items()
    }
    file = saved({"state_dict": weights}, _use_new_zipfile_serialization=zipped)
    assert len(boxes_from().scores)
    assert boxes_from(file).equals_within(1e-5, boxes_from())


def test_half_precision_is_read_as_full():
    half = {k: v.half() if v.is_floating_point() else v for k, v in demo_weights().items()}
    assert boxes_from(saved(half)).equals_within(0.05, boxes_from())


def test_mmengines_metadata_is_passed_over(monkeypatch):
    module = types.ModuleType("mmengine_history")
    module.HistoryBuffer = type("HistoryBuffer", (), {"__module__": module.__name__})
    history = module.HistoryBuffer()
    history.values = np.arange(3.0), np.float32(1), collections.deque([1]), {1, 2}
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module.__name__, module)
        file = saved({"message_hub": {"loss": history}, "state_dict": demo_weights(), "meta": {}})
    assert boxes_from(file).equals_within(1e-5, boxes_from())


@pytest.mark.parametrize("zipped", [True, False])
def test_no_pickled_code_runs(zipped):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    content = {"meta": MakesAFolder(), "state_dict": demo_weights()}
    load_detector(DEMO, saved(content, _use_new_zipfile_serialization=zipped))
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda w: {**w, "extra.weight": torch.ones(1)}, "1 unexpected (extra.weight)"),
        (lambda w: dict(list(w.items())[1:]), "1 missing ("),
        (lambda w: {k: v[..., :1] if v.dim() == 5 else v for k, v in w.items()}, "another shape"),
        (lambda w: {k: v / 0 for k, v in w.items()}, "not finite"),
        (lambda w: torch.nn.Linear(1, 1), "holds no state_dict"),
        (lambda w: [1], "holds no state_dict"),
    ],
)
def test_weights_that_do_not_fit_are_refused_by_name(spoil, words):
    with pytest.raises(GateError, match=f"weights.pth.*{re.escape(words)}"):
        load_detector(DEMO, saved(spoil(demo_weights())))


@pytest.mark.parametrize("size", [0, 20, 5000])
def test_a_cut_off_file_is_named(size):
    Path("cut.pth").write_bytes(Path(saved(demo_weights())).read_bytes()[:size])
    with pytest.raises(GateError, match=r"cut\.pth: not a"):
        load_detector(DEMO, "cut.pth")


def test_the_error_names_the_variant_that_fits():
    with pytest.raises(
        GateError, match=r"conv_cls\.weight.*It fits --model pointpillars/kitti-car$"
    ):
        load_detector("pointpillars/kitti-3class", blank("pointpillars/kitti-car"))


@pytest.mark.parametrize(
    ("right", "wrong", "meta"),
    [
        (
            VOXEL0075,
            VOXEL01,
            {"cfg": "model = dict(voxel_layer=dict(voxel_size=[\n 0.075,\n 0.075"},
        ),
        (VOXEL01, VOXEL0075, {"config": "voxel_size = [0.1, 0.1, 0.2]"}),
        (OLD_BOXES, NEW_BOXES, {"mmdet3d_version": "0.6.0+abc"}),
        (NEW_BOXES, OLD_BOXES, {"mmdet3d_version": "0.16.0", "config": "dir_offset=-0.7854,"}),
        (NEW_BOXES, OLD_BOXES, {"cfg": "seed = 1"}),
        (
            "pointpillars/waymo-study",
            "pointpillars/waymo",
            {"config": "sizes=[[4.73, 2.08, 1.77], [1.81, 0.84, 1.77],\n [0.91, 0.84, 1.74]],\n r"},
        ),
    ],
)
def test_variants_of_equal_shape_are_told_apart_by_the_files_record(right, wrong, meta):
    file = blank(right, **meta)
    assert not [note for note in load_detector(right, file).notes if f"{wrong} " in f"{note} "]
    with pytest.raises(GateError, match=f"it was trained .* It fits --model .*{right}"):
        load_detector(wrong, file)


def test_a_published_file_is_known_by_its_name_whatever_it_records():
    name = VARIANTS[NEW_BOXES].published_at.rpartition("/")[2]
    assert not load_detector(NEW_BOXES, blank(NEW_BOXES, name, mmdet3d_version="0.15.0")).notes
    with pytest.raises(GateError, match=f"It fits --model {NEW_BOXES}$"):
        load_detector(OLD_BOXES, name)


def test_a_file_that_records_nothing_is_said_to_be_ambiguous():
    (note,) = load_detector(VOXEL01, blank(VOXEL01)).notes
    assert note == f"weights.pth does not record enough to tell it from {VOXEL0075}"


def test_old_boxes_swap_their_sizes_and_turn():
    (box,) = to_gate_boxes(torch.tensor([[1, 2, 3, 2, 4, 1.5, 0]]), "0.x").tolist()
    assert box == pytest.approx([1, 2, 3, 4, 2, 1.5, -np.pi / 2])


def test_a_broken_mmdet3d_is_named_and_harms_no_other_model():
    Path("stubs/mmdet3d").mkdir(parents=True)
    Path("stubs/mmdet3d/__init__.py").write_text("assert False, 'MMCV==2.2.0 is incompatible'")
    Path("config.py").touch()
    outcome = gate("--model", "mmdet3d:config.py", "--checkpoint", "config.py", PYTHONPATH="stubs")
    (line,) = outcome.output.strip().splitlines()
    assert outcome.code == 4
    assert "MMCV==2.2.0 is incompatible" in line
    assert "mmcv 2.0 or 2.1" in line
    assert gate("--preset", "smoke", "-m", "clean", PYTHONPATH="stubs").code == 0


def test_the_command_lists_every_variant_with_its_weights():
    lines = {
        line.split()[0].rstrip("*"): line
        for line in run("lidar-gate", "models").output.splitlines()
    }
    assert set(lines) > set(VARIANTS)
    assert lines[VOXEL01].endswith("20220810_030004-9061688e.pth")
    assert lines["focalformer3d/waymo"].endswith("not published")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    downloads = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            downloads.append(self.path)
            if self.path != "/short.pth":
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Length", "100")
            self.end_headers()
            return self.wfile.write(bytes(10))

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.url, server.downloads = f"http://127.0.0.1:{server.server_port}", downloads
        yield server
        server.shutdown()


def test_a_url_is_downloaded_once_and_again_only_when_it_changes(server):
    url = f"{server.url}/{saved(demo_weights())}"
    for _ in range(2):
        assert boxes_from(url).equals_within(1e-5, boxes_from())
    assert len(server.downloads) == 1
    Path("weights.pth").write_text("newer")
    assert download(url).read_text() == "newer"
    server.shutdown()
    server.server_close()
    assert download(url).read_text() == "newer"


@pytest.mark.parametrize(
    ("path", "words"),
    [("gone.pth?token=secret", "404"), ("short.pth", "ended after 10 of 100"), ("", "a web page")],
)
def test_a_failed_download_is_named_and_not_kept(server, path, words):
    for _ in range(2):
        with pytest.raises(GateError, match=f"{server.url}.*{words}") as error:
            download(f"{server.url}/{path}")
    assert "secret" not in str(error.value)
