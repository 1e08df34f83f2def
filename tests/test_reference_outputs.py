"""The native networks against the original detectors' own code, under reproducible weights."""

import json
import zlib

import numpy as np
import pytest
import torch
from shared_data import KITTI, NUSCENES, REFERENCE, needs

import lidar_gate
from lidar_gate.detectors.nets.voxels import voxelise

pytestmark = needs(REFERENCE, KITTI, NUSCENES)

FOLDERS = [
    "centerpoint-nuscenes-voxel01",
    "focalformer3d-nuscenes",
    "focalformer3d-waymo",
    "pillarnest-nuscenes-base",
    "pillarnest-nuscenes-tiny",
    "pointpillars-kitti-3class",
    "pointpillars-nuscenes-secfpn",
]


def reference_weights(folder):
    weights = {}
    for key, entry in json.loads((REFERENCE / folder / "manifest.json").read_text()).items():
        noise = np.random.RandomState(zlib.crc32(f"a:{key}".encode())).standard_normal(
            entry["shape"]
        )
        value = np.asarray(entry["mean"] + entry["std"] * noise).astype(entry["dtype"])
        weights[key] = torch.from_numpy(value)
    return weights


def reference_cloud(folder):
    if "kitti" in folder:
        cloud = np.fromfile(KITTI / "training/velodyne/000008.bin", np.float32).reshape(-1, 4)
    else:
        (file,) = (NUSCENES / "samples/LIDAR_TOP").iterdir()
        cloud = np.fromfile(file, np.float32).reshape(-1, 5)
        cloud[:, 4] = 0
    return torch.from_numpy(cloud)


class Stages:
    """One `predict`, with each module's output kept, and read as the reference lays it out."""

    def __init__(self, network, cloud):
        self.network, self.cloud, self.calls = network, cloud, {}
        for name, module in network.named_modules():
            module.register_forward_hook(self._keeper(name))
        with torch.no_grad():
            (self.found,) = network.predict([cloud])
            if focal := self.calls.get("bbox_head"):
                self.queries = focal[1].queries
                per_round = network.variant.head.queries_per_round
                rounds = np.arange(self.queries.cells.shape[1]) // per_round
                self.order = np.lexsort((self.queries.cells[0], self.queries.labels[0], rounds))

    def _keeper(self, name):
        def keep(_module, inputs, output):
            if name.count(".") <= 4:
                self.calls.setdefault(name, (inputs, output))

        return keep

    def values(self, stage, index, shape):
        name = stage.removeprefix("pts_")
        parent, _, last = name.rpartition(".")
        where = np.unravel_index(index, shape)
        if name == "voxel_encoder":
            return self.calls[name][1][self._first_appearance()][where]
        if parent == "backbone":
            return self.calls[parent][1][int(last)][where]
        if len(shape) == 5:
            features, sites = self.calls[name][1]
            row_of = {tuple(cell): row for row, cell in enumerate(sites.cells[:, 1:].tolist())}
            rows = [row_of.get(cell, -1) for cell in zip(*where[2:], strict=True)]
            return torch.nn.functional.pad(features, (0, 0, 0, 1))[rows, where[1]]
        # Our heads compute boxes only where they need them, so these are asked for by cell.
        if "task_heads" in name and last != "heatmap":
            cell = torch.tensor(where[2] * shape[3] + where[3])
            task, shared = (
                self.network.get_submodule(parent),
                self.calls["bbox_head.shared_conv"][1],
            )
            return task.at_cells([last], shared, 0 * cell, cell)[np.arange(len(cell)), where[1]]
        if last in ("conv_reg", "conv_dir_cls"):
            return self.network.get_submodule(name)(self.calls["neck"][1])[where]
        if "prediction_heads" in name:
            queries = self.calls[f"bbox_head.decoder.{parent[-1]}"][1]
            return self.network.get_submodule(name)(queries.transpose(1, 2))[0].T[self.order][where]
        output = self.calls[name][1]
        return (output.reshape(shape)[self.order] if len(shape) == 2 else output)[where]

    def _first_appearance(self):
        """The reference numbers voxels as they appear in the cloud, and we by their place."""
        numbered = torch.cat([self.cloud[:, :3], torch.arange(len(self.cloud))[:, None]], dim=1)
        voxels = voxelise([numbered], self.network.variant.grid)
        return voxels.points[voxels.counts.cumsum(0) - voxels.counts, 3].argsort()


@pytest.mark.parametrize("folder", FOLDERS)
def test_matches_the_original_stage_by_stage_and_in_its_boxes(folder, tmp_path):
    torch.save({"state_dict": reference_weights(folder)}, tmp_path / "weights.pth")
    network = lidar_gate.load_detector(folder.replace("-", "/", 1), tmp_path / "weights.pth")
    ours, theirs = (
        Stages(network, reference_cloud(folder)),
        np.load(REFERENCE / folder / "outputs.npz"),
    )

    if "query_cells" in theirs:
        assert ours.queries.cells[0, ours.order].tolist() == theirs["query_cells"].tolist()
        assert ours.queries.labels[0, ours.order].tolist() == theirs["query_labels"].tolist()
        np.testing.assert_allclose(
            ours.queries.heat[0, ours.order], theirs["query_heat"], atol=3e-4
        )

    allowed = 2e-4
    for stage in theirs["stages"]:
        allowed = 5e-3 if "pos_embed_learned" in stage else allowed
        wanted = theirs[f"{stage}:value"]
        got = ours.values(stage, theirs[f"{stage}:index"], tuple(theirs[f"{stage}:shape"])).numpy()
        assert np.abs(got - wanted).max() <= allowed * np.abs(wanted).max(), stage
        if f"{stage}:sites" in theirs:
            sites = ours.calls[stage.removeprefix("pts_")][1][1]
            assert len(sites.cells) == theirs[f"{stage}:sites"], stage

    boxes, scores, labels = (part.numpy() for part in ours.found)
    assert len(scores) == len(theirs["scores"])
    gaps = np.abs(boxes[:, None] - theirs["boxes"])
    alike = (
        (labels[:, None] == theirs["labels"])
        & (gaps[..., :6].max(axis=2) <= 2e-3)
        & (np.abs((gaps[..., 6] + np.pi) % (2 * np.pi) - np.pi) <= 3e-3)
        & (np.abs(scores[:, None] - theirs["scores"]) <= 3e-4)
    )
    assert alike.any(axis=0).all()
    assert alike.any(axis=1).all()
