"""The gate's command-line options. None has a default here: `settings` knows those."""

import argparse
from typing import Any
from urllib.parse import urlsplit

import pytest

OPTIONS: dict[str, dict[str, Any]] = {
    "model": {
        "action": "append",
        "help": "NAME[/VARIANT], mmdet3d:CONFIG, MODULE:FACTORY, FILE.py:FACTORY, a [model.*] "
        "table, or all. Repeatable.",
    },
    "checkpoint": {"metavar": "FILE", "help": "The weights of a single model: a path or a URL."},
    "defence": {
        "action": "append",
        "metavar": "NAME[=X]",
        "help": "outlier_removal, subsampling, quantisation or noise, put before the detector. "
        "Repeatable.",
    },
    "surrogate": {"help": "A model on which to make the attacks that the detector cannot serve."},
    "surrogate_checkpoint": {"metavar": "FILE", "help": "The surrogate's weights."},
    "ignore_classes": {
        "action": "append",
        "metavar": "A,B",
        "help": "Classes that the detector is not meant to find.",
    },
    "dataset": {"help": "simulated (default), kitti, nuscenes, waymo or custom."},
    "data_root": {"metavar": "DIR", "help": "Where the dataset lies."},
    "split": {"help": "val by default."},
    "frames": {"metavar": "N", "help": "How many frames, or all. The preset decides by default."},
    "attack": {
        "action": "append",
        "help": "attachment, detachment, perturbation, non_end_to_end, lidattack (these five by "
        "default; or PA, PD, PB, NE, LiD), fgsm, pgd; a corruption such as fog or fog_heavy, or "
        "corruptions for all. Repeatable.",
    },
    "curve": {
        "action": "store_true",
        "help": "Also attack at 1/4, 1/2, 2 and 4 times each budget.",
    },
    "preset": {"help": "smoke, standard (default) or paper."},
    "gate_config": {"metavar": "FILE", "help": "./robustness.toml by default."},
    "baseline": {
        "metavar": "PATH",
        "help": "An earlier run's report folder, or its baseline.json.",
    },
    "plugin": {
        "action": "append",
        "metavar": "FILE",
        "help": "Your own attacks, datasets or criteria. Repeatable.",
    },
    "report_dir": {"metavar": "DIR", "help": "reports by default."},
    "reuse": {
        "action": "store_true",
        "help": "Take the trials of a finished run in the report folder, to try other limits.",
    },
    "device": {"help": "auto (default), cpu, cuda or cuda:N."},
    "seed": {"metavar": "N", "help": "0 by default."},
    "hang_after": {"metavar": "SECONDS", "help": "When a call to the detector counts as hung."},
    "scheduler": {
        "metavar": "ADDRESS",
        "help": "Make the trials on this Dask scheduler's workers.",
    },
    "shard": {
        "metavar": "I/N",
        "help": "Make only this share of the trials, for lidar-gate merge.",
    },
    "merge": {"action": "append", "metavar": "PATH", "help": argparse.SUPPRESS},
}


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("lidar-gate", "attacks on LiDAR detectors")
    for name, details in OPTIONS.items():
        details = (
            {"metavar": "NAME", **details} if details.get("action") != "store_true" else details
        )
        group.addoption(f"--{name.replace('_', '-')}", dest=f"gate_{name}", default=None, **details)


def given_options(config: pytest.Config) -> dict[str, Any]:
    values = {name: config.getoption(f"gate_{name}") for name in OPTIONS}
    return {name: value for name, value in values.items() if value is not None}


def as_arguments(given: dict[str, Any]) -> list[str]:
    """For a report, so a URL loses any password or signature."""
    values = (
        (name, v)
        for name, value in given.items()
        for v in (value if isinstance(value, list) else [value])
    )
    return [f"--{name.replace('_', '-')}={public(str(v))}" for name, v in values]


def public(value: str) -> str:
    parts = urlsplit(value) if value.lower().startswith(("http://", "https://")) else None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}" if parts else value
