"""Joins the command line, robustness.toml and the defaults into one frozen value."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.cli.config_file import ConfigFile, RunOptions, read_config, validated
from lidar_gate.cli.extensions import load_plugins
from lidar_gate.cli.launch import CONFIG_NAME
from lidar_gate.cli.names import attack_name, one_of
from lidar_gate.cli.options import as_arguments
from lidar_gate.cli.rules import gather_limits
from lidar_gate.criteria.baseline import Baseline, baseline_file, read_baseline
from lidar_gate.criteria.catalog import CriteriaSettings
from lidar_gate.criteria.limits import Limits
from lidar_gate.criteria.regression import Comparison
from lidar_gate.datasets.catalog import DATASETS, DatasetKind, choose_frames, custom_kind
from lidar_gate.datasets.frame import Dataset
from lidar_gate.datasets.text import distinct
from lidar_gate.detectors.models import Model, checkpoint_path, resolve_model
from lidar_gate.detectors.variants import USUAL_VARIANTS, VARIANTS
from lidar_gate.errors import GateError, named, unknown
from lidar_gate.runner.plan import Matching, Plan
from lidar_gate.runner.run import Run

_PAPER_MATCH_RADIUS_M = 0.2
_NOT_FOR_REPLAY = ("attack", "baseline", "reuse")


@dataclass(frozen=True)
class Settings:
    plan: Plan
    preset: str
    criteria: CriteriaSettings
    limits: Limits
    baseline: Baseline | None
    baseline_path: Path | None
    tolerance: float
    options: dict[str, list[str]]
    """By model, the arguments that make its trials again."""

    def comparison(self, model: str) -> Comparison | None:
        if self.baseline is None:
            return None
        sizes = len(self.plan.models), len(self.plan.attacks)
        return Comparison(self.baseline.model_for(model, self.plan), self.tolerance, *sizes)

    def refuse_other_data(self, run: Run) -> None:
        if self.baseline is None:
            return
        with _refusing(self.baseline_path):
            self.baseline.refuse_other_data(self.plan, run.frame_sums)
            for name, facts in run.models.items():
                ours = [self.plan.dataset_kind.classes[label] for label in facts.tested_labels]
                if (theirs := self.baseline.model_for(name, self.plan).classes) != ours:
                    raise GateError(f"it tests {', '.join(theirs)}, and this run {', '.join(ours)}")


@contextmanager
def _refusing(baseline_path: Path | None) -> Iterator[None]:
    try:
        yield
    except GateError as error:
        raise GateError(f"{baseline_path} cannot be this run's baseline: {error}") from None


class Sources:
    """The options and the file. A relative path starts from where it was written."""

    def __init__(self, given: dict[str, Any]) -> None:
        given = dict(given)
        named = given.pop("gate_config", None)
        self.path = Path(named or CONFIG_NAME).expanduser().absolute()
        self.file = read_config(self.path) if named or self.path.exists() else ConfigFile()
        typed = validated(RunOptions, given, "--").model_dump(exclude_unset=True)
        self.options = self.file.run.model_copy(update=typed)
        self._typed = set(typed)
        self._from_file = self.file.run.model_fields_set - self._typed
        self.plugins = tuple(self.folder_of("plugin") / p.expanduser() for p in self.options.plugin)

    def folder_of(self, option: str) -> Path:
        return self.path.parent if option in self._from_file else Path.cwd()

    def path_of(self, option: str) -> Path | None:
        written = getattr(self.options, option)
        return None if written is None else self.folder_of(option) / written.expanduser()

    def model(self, name: str, dataset: str) -> Model:
        table, written = self.file.model.get(name), self.options.checkpoint
        folder = self.folder_of("checkpoint")
        if table and table.checkpoint and (written is None or "checkpoint" in self._from_file):
            written, folder = table.checkpoint, self.path.parent
        checkpoint = None if written is None else checkpoint_path(written, folder)
        if table is None:
            return resolve_model(name, checkpoint, dataset, self.folder_of("model"))
        model = resolve_model(table.source, checkpoint, dataset, self.path.parent)
        return replace(model, name=name, class_map=table.class_map)

    def dataset(self) -> tuple[str, DatasetKind]:
        load_plugins(self.plugins)
        name = one_of("dataset", self.options.dataset, DATASETS)
        return name, custom_kind(self.file.dataset) if name == "custom" else DATASETS[name]

    def open_dataset(self) -> Dataset:
        (name, kind), root = self.dataset(), self.path_of("data_root")
        # The file's root is for the file's dataset.
        is_spare = "data_root" in self._from_file and "dataset" in self._typed
        if not kind.reads_files and root is not None and not is_spare:
            raise GateError(f"--data-root needs --dataset: the {name} dataset reads no files")
        if kind.reads_files and root is None:
            raise GateError(f"--dataset {name} needs --data-root")
        if kind.reads_files and root is not None and not root.is_dir():
            raise GateError(f"{root}: no such folder")
        with named(root, f"cannot be opened as {name}"):
            reader = kind.open(root or Path(), self.options.split)
            distinct(root, list(reader.scenes()))
        return reader

    def frame_count(self) -> int | None:
        wanted = self.options.frames or self.dataset()[1].preset_frames[self.options.preset]
        return wanted if isinstance(wanted, int) else None


def resolve_settings(given: dict[str, Any]) -> Settings:
    sources = Sources(given)
    options = sources.options
    dataset, kind = sources.dataset()
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", options.device):
        raise unknown("device", options.device, ["auto", "cpu", "cuda", "cuda:N"])

    criteria = sources.file.criteria
    if options.preset == "paper" and "match_radius_m" not in criteria.model_fields_set:
        criteria = criteria.model_copy(update={"match_radius_m": _PAPER_MATCH_RADIUS_M})
    models, attacks = _models(sources, dataset), _budgets(sources)
    reader = sources.open_dataset()
    scenes = reader.scenes()
    frames = choose_frames(scenes, sources.frame_count())
    baseline_path = (written := sources.path_of("baseline")) and baseline_file(written)
    baseline = read_baseline(baseline_path) if baseline_path else None
    if baseline and options.frames is None:
        frames = {each: scene for each, scene in scenes.items() if each in baseline.frames}

    plan = Plan(
        models=models,
        ignored_classes=tuple(
            one_of("class", each, kind.classes) for each in options.ignore_classes
        ),
        dataset=dataset,
        dataset_kind=kind,
        reader=reader,
        split=options.split,
        frames=frames,
        split_frames=len(scenes),
        attacks=attacks,
        recipe="paper" if options.preset == "paper" else "standard",
        matching=Matching(criteria.match_radius_m, criteria.score_threshold, criteria.inner_scale),
        seed=options.seed,
        device=options.device,
        reuse=options.reuse,
        report_dir=report_dir(sources),
        hang_after_s=options.hang_after,
        plugins=sources.plugins,
    )
    if baseline:
        with _refusing(baseline_path):
            baseline.refuse_other_settings(plan, criteria)
    limits = gather_limits(sources.file.limit, sources.path, sources.file.model, plan)
    kept = {name: value for name, value in given.items() if name not in _NOT_FOR_REPLAY}
    again = {name: as_arguments({**kept, "model": name, "frames": len(frames)}) for name in models}
    tolerance = sources.file.regression.tolerance
    return Settings(
        plan, options.preset, criteria, limits, baseline, baseline_path, tolerance, again
    )


def report_dir(sources: Sources) -> Path:
    return sources.folder_of("report_dir") / sources.options.report_dir.expanduser()


def likely_report_dir(given: dict[str, Any]) -> Path:
    """Even where the other settings are wrong."""
    try:
        return report_dir(
            Sources({k: given[k] for k in given.keys() & {"report_dir", "gate_config"}})
        )
    except GateError:
        return Path(given.get("report_dir", RunOptions().report_dir)).expanduser()


def model_from_python(name: str, checkpoint: str | Path | None) -> Model:
    given = {} if checkpoint is None else {"checkpoint": str(checkpoint)}
    sources = Sources({"model": [name], **given})
    # With no dataset to go by, a bare name is the demo, or the study's variant given weights.
    usual = "simulated" if checkpoint is None else "nuscenes"
    chosen = "dataset" in sources.file.run.model_fields_set
    return sources.model(name, sources.options.dataset if chosen else usual)


def _models(sources: Sources, dataset: str) -> dict[str, Model]:
    names = [
        n for name in sources.options.model for n in (USUAL_VARIANTS if name == "all" else [name])
    ]
    if sources.options.checkpoint and len(set(names)) > 1:
        raise GateError("--checkpoint is for a single model; give each its own [model.*] table")
    models = {model.name: model for model in (sources.model(name, dataset) for name in names)}
    for model in models.values():
        made_for = VARIANTS[model.source].dataset if model.source in VARIANTS else dataset
        # Simulated clouds have KITTI's columns, sensor and classes.
        fits = made_for in (dataset, "simulated") or (made_for, dataset) == ("kitti", "simulated")
        # Only the user knows what their own recordings are like.
        if not fits and dataset in ("simulated", "kitti", "nuscenes", "waymo"):
            raise GateError(f"{model.source} is made for {made_for}, and does not fit {dataset}")
    return models


def _budgets(sources: Sources) -> dict[str, Budget]:
    overrides: dict[str, dict[str, Any]] = {}
    for written, table in sources.file.attack.items():
        try:
            name, values = attack_name(written), table.model_dump(exclude_unset=True)
            if unused := sorted(set(values) - ATTACKS[name].keys):
                raise unknown(f"budget key for {name}", unused[0], sorted(ATTACKS[name].keys))
            if name in overrides:
                raise GateError(f"{name} has two tables")
        except GateError as error:
            raise GateError(f"{sources.path}: attack, {written}: {error}") from None
        overrides[name] = values
    chosen = {attack_name(name) for name in sources.options.attack}
    return {
        name: kind.budget(sources.options.preset).model_copy(update=overrides.get(name, {}))
        for name, kind in ATTACKS.items()
        if (name in chosen if chosen else kind.by_default)
    }
