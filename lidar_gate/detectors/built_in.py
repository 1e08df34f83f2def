"""Loads a built-in variant, or says which variant the file does belong to."""

from dataclasses import replace
from pathlib import Path

import torch

from lidar_gate.detectors.checkpoints import Checkpoint, read_checkpoint
from lidar_gate.detectors.nets.network import Network
from lidar_gate.detectors.provenance import Provenance
from lidar_gate.detectors.specs import CentreHeadSpec, Variant
from lidar_gate.detectors.variants import VARIANTS
from lidar_gate.errors import GateError


def file_key(variant: Variant, key: str) -> str:
    return key if key.startswith("imgpts_") else variant.key_prefix + key


def file_shapes(variant: Variant) -> dict[str, tuple[int, ...]]:
    """The keys and shapes of a checkpoint of this variant."""
    with torch.device("meta"):
        state = Network(variant).state_dict()
    return {file_key(variant, key): tuple(value.shape) for key, value in state.items()}


def load_built_in(name: str, path: Path) -> Network:
    variant, checkpoint = VARIANTS[name], read_checkpoint(path)
    provenance = Provenance.of(checkpoint)
    weights, misfit = checkpoint.fitted(file_shapes(variant))
    if objection := misfit or provenance.objection(name):
        fitting = " or ".join(_fitting(checkpoint, provenance))
        advice = f"It fits --model {fitting}" if fitting else "No built-in variant fits it"
        raise GateError(f"{path} does not fit {name}: {objection}. {advice}")

    with torch.device("cpu"):
        network = Network(variant)
    state = network.state_dict()
    network.load_state_dict({key: weights.get(file_key(variant, key), state[key]) for key in state})
    if not (provenance.published_at or provenance.variant):
        fitting_too = _fitting(checkpoint, provenance)
        if rivals := [n for n in fitting_too if _without_nms(VARIANTS[n]) != _without_nms(variant)]:
            network.notes.append(
                f"{path.name} does not record enough to tell it from {' or '.join(rivals)}"
            )
    return network.freeze()


def _fitting(checkpoint: Checkpoint, provenance: Provenance) -> list[str]:
    return [
        name
        for name, variant in VARIANTS.items()
        if not provenance.objection(name) and not checkpoint.fitted(file_shapes(variant))[1]
    ]


def _without_nms(variant: Variant) -> Variant:
    """The choice of NMS is the user's, and no property of the weights."""
    head = variant.head
    head = replace(head, circles_m2=None) if isinstance(head, CentreHeadSpec) else head
    return replace(variant, head=head, published_score="")
