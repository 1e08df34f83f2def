"""The training loop of the demo variants."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from tqdm import tqdm

from lidar_gate.datasets.simulated.dataset import Simulated
from lidar_gate.detectors.nets.network import Network
from lidar_gate.detectors.variants import VARIANTS
from lidar_gate.training.anchor_loss import anchor_loss
from lidar_gate.training.crops import Sample

_CROP_M = 15.36
_BATCH = 16


def train(name: str, output: Path, scenes: int, steps: int, seed: int) -> None:
    """Train a demo variant on the simulated `train` split, on the CPU, and save its weights."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    dataset = Simulated(None, "train")
    frame_ids = list(dataset.scenes())[:scenes]
    pool = [Sample.of(dataset.read(frame_id)) for frame_id in tqdm(frame_ids, "scenes")]

    # The networks are convolutional and see no absolute x or y, so a small grid trains a large one.
    variant = VARIANTS[name]
    grid = variant.grid
    window = replace(grid, min_m=(0, 0, grid.min_m[2]), max_m=(_CROP_M, _CROP_M, grid.max_m[2]))
    network = Network(replace(variant, grid=window)).to(memory_format=torch.channels_last)
    torch.nn.init.constant_(network.bbox_head.conv_cls.bias, -6.0)
    torch.nn.init.normal_(network.bbox_head.conv_reg.weight, std=0.001)

    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, steps, pct_start=0.15)
    progress = tqdm(range(steps), "steps")
    for _ in progress:
        samples = [pool[i].crop(_CROP_M, rng) for i in rng.integers(len(pool), size=_BATCH)]
        features = network([sample.cloud for sample in samples])
        loss = anchor_loss(network.bbox_head, features, samples)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 10.0)
        optimiser.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.2f}", refresh=False)

    weights = {key: value.contiguous() for key, value in network.state_dict().items()}
    save_file(weights, output, metadata={"variant": name})
