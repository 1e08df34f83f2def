"""Matching a detector's classes to a dataset's."""

from collections.abc import Sequence

from lidar_gate.detectors.models import Model
from lidar_gate.errors import GateError
from lidar_gate.runner.plan import Plan


def label_map(model: Model, classes: Sequence[str], plan: Plan) -> list[int]:
    """For each of the detector's classes the dataset's label, or -1 if it is not under test."""
    kind = plan.dataset_kind
    label_of = {name.lower(): label for label, name in enumerate(kind.classes)}
    label_of |= {other: label_of[name] for other, name in kind.synonyms.items()}
    own = [name.lower() for name in classes]
    renamed = {theirs.lower(): ours.lower() for theirs, ours in model.class_map.items()}
    for theirs, ours in renamed.items():
        if theirs not in own or ours not in label_of:
            raise GateError(
                f"{model.name}: class_map has {theirs} = {ours!r}, but the detector's classes are "
                f"{', '.join(classes)} and the dataset's are {', '.join(kind.classes)}"
            )

    ignored = {label_of[name.lower()] for name in plan.ignored_classes}
    matched = [label_of.get(renamed.get(name, name), -1) for name in own]
    untested = [
        name
        for name in kind.car + kind.safety_critical
        if label_of[name.lower()] not in {*matched, *ignored}
    ]
    if untested:
        raise GateError(
            f"{model.name} has no class for {', '.join(untested)} (it has {', '.join(classes)}). "
            f"Map its names with class_map, or pass --ignore-classes {','.join(untested)}"
        )
    labels = [-1 if label in ignored else label for label in matched]
    if max(labels) < 0:
        raise GateError(f"{model.name}: --ignore-classes leaves no class to test")
    return labels
