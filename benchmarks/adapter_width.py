"""The mmdet3d adapter at 10 and 1,000 frames, and at 20,000 and 300,000 points.

    python benchmarks/adapter_width.py [--frames 10 1000] [--points 20000 300000]

The network is the stock KITTI PointPillars, made so thin that the adapter's own work shows.
"""

import argparse
import resource
import warnings
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from against_stock import CONFIGS, MODELS, random_weights
from common import timed
from gradient_step import full_circle
from mmdet3d.structures import Det3DDataSample, get_box_type
from mmengine import Config
from tabulate import tabulate
from torch import Tensor

from lidar_gate.detectors.mmdet3d import MMDet3DDetector

THIN = {
    "model.voxel_encoder.feat_channels": [4],
    "model.middle_encoder.in_channels": 4,
    "model.backbone": {"in_channels": 4, "layer_nums": [0] * 3, "out_channels": [4] * 3},
    "model.neck": {"in_channels": [4] * 3, "out_channels": [4] * 3},
    "model.bbox_head": {"in_channels": 12, "feat_channels": 12},
}


@torch.no_grad()
def stock_predict(adapter: MMDet3DDetector, cloud: Tensor) -> None:
    meta = dict(zip(("box_type_3d", "box_mode_3d"), get_box_type("LiDAR"), strict=True))
    samples = [Det3DDataSample(metainfo=meta)]
    adapter.model.test_step({"inputs": {"points": [cloud]}, "data_samples": samples})


@torch.no_grad()
def predict(adapter: MMDet3DDetector, cloud: Tensor) -> None:
    adapter.predict([cloud])


def gradient(adapter: MMDet3DDetector, cloud: Tensor) -> None:
    cloud = cloud.detach().requires_grad_()
    torch.autograd.grad(adapter.candidates([cloud])[0].scores.sum(), cloud)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[10, 1000])
    parser.add_argument("--points", type=int, nargs="+", default=[20_000, 300_000])
    args, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    config = Config.fromfile(CONFIGS / MODELS["pointpillars/kitti-3class"])
    config.merge_from_dict(THIN)
    with TemporaryDirectory() as folder:
        config.dump(path := Path(folder, "thin.py"))
        adapter = random_weights(path, full_circle(20_000)[:, :4], Path(folder, "weights.pth"))
    for points, frames in product(args.points, args.frames):
        cloud = full_circle(points)[:, :4].contiguous()
        calls = [partial(call, adapter, cloud) for call in (stock_predict, predict, gradient)]
        seconds = [[timed(call)[1] for call in calls] for _ in range(frames)]
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        rows.append([frames, points, *(1000 * torch.tensor(seconds).mean(dim=0)).tolist(), peak_gb])
    headings = ["frames", "points", "stock predict (ms)", "predict", "gradient", "peak (GB)"]
    print(tabulate(rows, headings, floatfmt=".1f"))


if __name__ == "__main__":
    main()
