"""One gradient step of three full-size models, against stock mmdet3d as the study runs it.

    python benchmarks/against_stock.py KITTI_ROOT NUSCENES_ROOT [--nuscenes-split val] [--threads 1]

The stock step has trainable weights and its own decoding. All is float32, under random weights.
The frames are real, with their sweeps, and every labelled object in range still stands, as at the
first and dearest step of a search. Stock voxel01 is right only on one thread, so it gets no more.
"""

import argparse
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import mmdet3d
import numpy as np
import torch
from common import timed
from tabulate import tabulate
from torch import Tensor

from lidar_gate import Detections, load_detector
from lidar_gate.attacks.objectives import presence
from lidar_gate.attacks.queries import Gradient
from lidar_gate.attacks.scene import Scene
from lidar_gate.datasets.catalog import DATASETS, choose_frames
from lidar_gate.datasets.frame import Frame, Sweeps
from lidar_gate.datasets.infos import labels_of
from lidar_gate.detectors.checked import CheckedDetector
from lidar_gate.detectors.mmdet3d import MMDet3DDetector, repairs
from lidar_gate.detectors.variants import VARIANTS
from lidar_gate.runner.devices import claim_device
from lidar_gate.runner.driver import Driver
from lidar_gate.runner.spans import choose_span

CONFIGS = Path(mmdet3d.__file__).parent / ".mim" / "configs"
CENTRE = "centerpoint/centerpoint_{}_second_secfpn_head-circlenms_8xb4-cyclic-20e_nus-3d.py"
MODELS = {
    "pointpillars/kitti-3class": "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py",
    "centerpoint/nuscenes-pillar02": CENTRE.format("pillar02"),
    "centerpoint/nuscenes-voxel01": CENTRE.format("voxel01"),
}
FRAMES, ROUNDS, IN_A_ROW = 4, 3, 3


def random_weights(config: Path, cloud: Tensor, path: Path) -> MMDet3DDetector:
    """Activations keep their scale, and scores are low but for a few."""
    from mmdet3d.apis import init_model

    torch.manual_seed(0)
    torch.save(init_model(str(config), device="cpu").state_dict(), path)
    stock = MMDet3DDetector(config, path, cloud.device)
    for module in stock.model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.train().momentum = 1.0
            module.weight.fill_(0.5)
    for name, value in stock.model.named_parameters():
        if name.endswith(("conv_cls.bias", "heatmap.1.bias")):
            value.fill_(-3.0)
    with torch.no_grad():
        stock.candidates([cloud])
    torch.save(stock.model.eval().state_dict(), path)
    return stock


def scene_of(frame: Frame, names: Sequence[str], name: str, device: torch.device) -> Scene:
    variant = VARIANTS[name]
    labels = torch.tensor(
        labels_of([names[n] for n in frame.labels], variant.classes), device=device
    )
    cloud, boxes = (torch.tensor(each, device=device) for each in (frame.cloud, frame.boxes))
    low_m, high_m = (
        boxes.new_tensor(each[:2]) for each in (variant.grid.min_m, variant.grid.max_m)
    )
    tested = (labels >= 0) & ((boxes[:, :2] > low_m) & (boxes[:, :2] < high_m)).all(dim=1)
    truth = Detections(boxes, torch.ones_like(boxes[:, 0]), labels).where(tested)
    rng = np.random.default_rng(0)
    return Scene(cloud, truth.boxes, truth.labels, truth.scores > 0, truth, 2.0, 0.1, None, rng)


def in_a_row(step: Callable[[], None]) -> float:
    """As in a search, where a step finds the memory and caches that the last one left."""
    return min(timed(step)[1] for _ in range(IN_A_ROW))


def measure(name: str, scenes: list[Scene], path: Path, threads: int) -> list[object]:
    stock = random_weights(CONFIGS / MODELS[name], scenes[0].cloud, path)
    stock.model.requires_grad_(True)
    native = load_detector(name, path, scenes[0].cloud.device)
    detector = CheckedDetector(native, range(len(native.classes)), scenes[0].cloud.device)

    def stock_step(scene: Scene) -> None:
        torch.set_num_threads(threads)
        with repairs.WithoutDetach():
            (found,) = stock.predict([scene.cloud.clone().requires_grad_()])
        found.scores.sum().backward()

    def our_step(scene: Scene, span: float | None) -> None:
        torch.set_num_threads(threads)
        loss = partial(presence, scene=scene, objects=scene.targets)
        Driver(detector, 1, span=span).ask(Gradient(scene.cloud, loss, scene.focus(scene.targets)))

    span = choose_span(detector, scenes[:1], white_box=True)
    steps = stock_step, partial(our_step, span=None), partial(our_step, span=span)
    seconds = [
        [[in_a_row(partial(step, scene)) for step in steps] for scene in scenes]
        for _ in range(max(1, ROUNDS // len(scenes)))
    ]
    theirs, whole, ours = np.min(seconds, axis=0).mean(axis=0)
    side_m = span and span * VARIANTS[name].grid.voxel_m[0]
    return [name, theirs, whole, theirs / whole, side_m, ours, theirs / ours]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kitti", type=Path)
    parser.add_argument("nuscenes", type=Path)
    parser.add_argument("--nuscenes-split", default="val")
    parser.add_argument("--threads", type=int, default=1)
    args, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    device = claim_device("auto", 0, 1)
    for name in MODELS:
        dataset = VARIANTS[name].dataset
        kind, split = DATASETS[dataset], "val" if dataset == "kitti" else args.nuscenes_split
        reader = kind.open(getattr(args, dataset), split)
        variant = VARIANTS[name]
        sweeps = Sweeps(variant.sweeps, variant.filters_sweeps, variant.filters_sweeps)
        frames = (reader.read(each, sweeps) for each in choose_frames(reader.scenes(), FRAMES))
        scenes = [scene_of(frame, kind.classes, name, device) for frame in frames]
        with TemporaryDirectory() as folder:
            rows.append(measure(name, scenes, Path(folder, "weights.pth"), args.threads))
    headings = [
        "model",
        "stock (s)",
        "whole scene (s)",
        "ratio",
        "window (m)",
        "search (s)",
        "ratio",
    ]
    print(tabulate(rows, headings, floatfmt=".2f"))


if __name__ == "__main__":
    main()
