"""`lidar-gate replay`: one trial again, with its clouds written for a viewer."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.cli.settings import resolve_settings
from lidar_gate.errors import GateError
from lidar_gate.files import write_atomically
from lidar_gate.report import folder
from lidar_gate.runner.excerpts import is_among
from lidar_gate.runner.worker import Worker

_GREY, _RED = (150, 150, 150), (213, 94, 0)


def replay(given: dict[str, Any], frame_id: str, output: Path | None) -> None:
    plan = resolve_settings(given).plan
    if len(plan.models) > 1 or len(plan.attacks) > 1:
        raise GateError("a trial has one --model and one --attack")
    if frame_id not in plan.frames:
        raise GateError(
            f"{frame_id} is not among the run's frames, such as {next(iter(plan.frames))}"
        )
    (model,), (attack,), worker = plan.models, plan.attacks, Worker(plan)
    worker.prepare()
    attacker, frame = worker.attacker(model), worker.frame(model, frame_id)
    attacked, before, after = attacker.replay(attack, frame_id, frame)

    output = output or plan.report_dir / folder.REPLAYS / re.sub(
        r"[^\w-]", "_", f"{attack}-{frame_id}"
    )
    for name, cloud, other in (
        ("clean", frame.cloud, attacked),
        ("attacked", attacked, frame.cloud),
    ):
        write_atomically(output / f"{name}.ply", _ply(cloud, ~is_among(cloud, other)))
    print(f"{(before & ~after).sum()} of {before.sum()} objects lost. Edits are red in {output}")


def _ply(cloud: Array, edited: Array) -> bytes:
    names = ["x", "y", "z", "intensity", *(f"column{n + 1}" for n in range(4, cloud.shape[1]))]
    properties = [f"float {name}" for name in names] + [
        f"uchar {c}" for c in ("red", "green", "blue")
    ]
    head = ["ply", "format binary_little_endian 1.0", f"element vertex {len(cloud)}"]
    head += [*(f"property {each}" for each in properties), "end_header", ""]
    colours = np.where(edited[:, None], _RED, _GREY).astype(np.uint8)
    body = np.hstack([np.ascontiguousarray(cloud, "<f4").view(np.uint8), colours])
    return "\n".join(head).encode() + body.tobytes()
