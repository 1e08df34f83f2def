"""The training loop of the demo variants."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from tqdm import tqdm

from lidar_gate.datasets.simulated.dataset import Simulated
from lidar_gate.detectors.models import demo_file
from lidar_gate.detectors.nets.anchor_head import AnchorHead
from lidar_gate.detectors.nets.centre_head import CentreHead
from lidar_gate.detectors.nets.focal_head import FocalHead
from lidar_gate.detectors.nets.network import Network
from lidar_gate.detectors.variants import VARIANTS
from lidar_gate.hardening import adversarial_clouds
from lidar_gate.training.anchor_loss import anchor_loss
from lidar_gate.training.centre_loss import centre_loss, focal_loss
from lidar_gate.training.crops import Sample
from lidar_gate.training.recipes import Recipe
from lidar_gate.training.targets import Targets

_LOSSES: dict[type, Callable[[Any, list[Tensor], Targets], Tensor]] = {
    AnchorHead: anchor_loss,
    CentreHead: centre_loss,
    FocalHead: focal_loss,
}
_ATTACKED_SHARE = 0.5


def _loss(network: Network, targets: Targets, clouds: list[Tensor]) -> Tensor:
    return _LOSSES[type(network.bbox_head)](network.bbox_head, network(clouds), targets)


def _attacked(network: Network, samples: list[Sample]) -> list[Tensor]:
    """The rest stay clean, which keeps the clean AP."""
    chosen = samples[: math.ceil(_ATTACKED_SHARE * len(samples))]
    loss_of = partial(_loss, network, Targets(chosen, network.variant.grid))
    clouds = adversarial_clouds(network, loss_of, [each.cloud for each in chosen])
    return clouds + [each.cloud for each in samples[len(chosen) :]]


def _set_priors(head: nn.Module) -> None:
    """Start from "nothing is here", and from boxes that equal their anchors."""
    for name, value in head.named_parameters():
        is_dense_score = "conv_cls" in name or ("heatmap" in name and "prediction" not in name)
        if is_dense_score and name.endswith(("conv_cls.bias", ".1.bias")):
            nn.init.constant_(value, -6.0)
        elif name == "conv_reg.weight":
            nn.init.normal_(value, std=0.001)


def train(name: str, output: Path, recipe: Recipe, seed: int) -> None:
    """Train a demo variant on the simulated `train` split, on the CPU, and save its weights."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    dataset = Simulated(None, "train")
    frame_ids = list(dataset.scenes())[: recipe.scenes]
    pool = [Sample.of(dataset.read(frame_id)) for frame_id in tqdm(frame_ids, "scenes")]

    grid, side_m = VARIANTS[name].grid, recipe.window_m
    middle_m = (torch.tensor(grid.min_m[:2]) + torch.tensor(grid.max_m[:2])) / 2
    if side_m:
        grid = replace(grid, min_m=(0, 0, grid.min_m[2]), max_m=(side_m, side_m, grid.max_m[2]))
    network = Network(replace(VARIANTS[name], grid=grid)).channels_last()
    if recipe.starts_from:
        network.load_state_dict(load_file(demo_file(recipe.starts_from, "safetensors")))
    else:
        _set_priors(network.bbox_head)

    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, recipe.learning_rate, recipe.steps, pct_start=0.15
    )
    progress = tqdm(range(recipe.steps), "steps")
    for _ in progress:
        scenes = [pool[index] for index in rng.integers(len(pool), size=recipe.batch)]
        samples = [
            scene.crop(scene.somewhere_m(side_m, rng) if side_m else middle_m, grid, rng)
            for scene in (map(Sample.thinned, scenes) if recipe.hardened else scenes)
        ]
        clouds = _attacked(network, samples) if recipe.hardened else [s.cloud for s in samples]
        loss = _loss(network, Targets(samples, grid), clouds)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 10.0)
        optimiser.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.2f}", refresh=False)

    weights = {key: value.contiguous() for key, value in network.state_dict().items()}
    save_file(weights, output, metadata={"variant": name})
