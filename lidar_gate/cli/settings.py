"""Joins the command line, robustness.toml and the defaults into one frozen value."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.cli.names import attack_name, attacks_named, one_of
from lidar_gate.cli.options import as_arguments
from lidar_gate.cli.rules import gather_limits
from lidar_gate.cli.sources import Sources, report_dir
from lidar_gate.criteria.baseline import Baseline, baseline_file, read_baseline
from lidar_gate.criteria.catalog import CriteriaSettings
from lidar_gate.criteria.limits import Limits
from lidar_gate.criteria.regression import Comparison
from lidar_gate.datasets.catalog import choose_frames
from lidar_gate.detectors.models import Model
from lidar_gate.detectors.variants import USUAL_VARIANTS, VARIANTS
from lidar_gate.errors import GateError, unknown
from lidar_gate.runner.plan import Matching, Plan
from lidar_gate.runner.run import Run
from lidar_gate.runner.shards import Shards, refuse_difference, settings_of

_PAPER_MATCH_RADIUS_M = 0.2
_NOT_FOR_REPLAY = ("attack", "baseline", "reuse", "curve", "scheduler", "shard")
# A merge takes these from its shards.
_SHARED = ("dataset", "split", "preset", "seed", "attack", "ignore_classes", "curve")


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
    scheduler: str | None
    shards: Shards | None
    """In a merge, where the trials come from."""

    @property
    def shared(self) -> dict[str, Any]:
        plan = self.plan
        values = plan.dataset, plan.split, self.preset, plan.seed, [*plan.attacks]
        return dict(zip(_SHARED, (*values, sorted(plan.ignored_classes), plan.curve), strict=True))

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
                stored = self.baseline.model_for(name, self.plan)
                if (theirs := stored.classes) != ours:
                    raise GateError(f"it tests {', '.join(theirs)}, and this run {', '.join(ours)}")
                for attack in self.plan.attacks:
                    if (attack in stored.borrowed) != (attack in facts.borrowed):
                        raise GateError(f"only one of the two made {attack} on a surrogate")


@contextmanager
def _refusing(baseline_path: Path | None) -> Iterator[None]:
    try:
        yield
    except GateError as error:
        raise GateError(f"{baseline_path} cannot be this run's baseline: {error}") from None


def resolve_settings(given: dict[str, Any]) -> Settings:
    given = dict(given)
    shards = Shards.find(map(Path, given.pop("merge"))) if "merge" in given else None
    theirs = {k: v for k, v in shards.first.options.items() if k in _SHARED} if shards else {}
    sources = Sources(theirs | given)
    options = sources.options
    dataset, kind = sources.dataset()
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", options.device):
        raise unknown("device", options.device, ["auto", "cpu", "cuda", "cuda:N"])

    criteria = sources.file.criteria
    if options.preset == "paper" and "match_radius_m" not in criteria.model_fields_set:
        criteria = criteria.model_copy(update={"match_radius_m": _PAPER_MATCH_RADIUS_M})
    if options.curve and options.preset == "paper":
        raise GateError("--curve needs bounded searches, which the paper preset's are not")
    attacks = _budgets(sources)
    baseline_path = (written := sources.path_of("baseline")) and baseline_file(written)
    if shards:
        models, reader = shards.models, shards.reader
        frames, split_frames = shards.first.frames, shards.first.split_frames
    else:
        models, reader = _models(sources, dataset), sources.open_dataset()
        scenes = reader.scenes()
        frames, split_frames = choose_frames(scenes, sources.frame_count()), len(scenes)
    baseline = read_baseline(baseline_path) if baseline_path else None
    if baseline and options.frames is None and not shards:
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
        split_frames=split_frames,
        attacks=attacks,
        recipe="paper" if options.preset == "paper" else "standard",
        matching=Matching(criteria.match_radius_m, criteria.score_threshold, criteria.inner_scale),
        seed=options.seed,
        device=options.device,
        reuse=options.reuse,
        report_dir=report_dir(sources),
        hang_after_s=options.hang_after,
        plugins=sources.plugins,
        curve=options.curve,
        shard=options.shard,
    )
    if baseline:
        with _refusing(baseline_path):
            baseline.refuse_other_settings(plan, criteria)
    limits = gather_limits(sources.file.limit, sources.path, sources.file.model, plan)
    kept = {name: value for name, value in given.items() if name not in _NOT_FOR_REPLAY}
    again = {name: as_arguments({**kept, "model": name, "frames": len(frames)}) for name in models}
    settings = Settings(
        plan,
        options.preset,
        criteria,
        limits,
        baseline,
        baseline_path,
        sources.file.regression.tolerance,
        shards.first.replay_options if shards else again,
        None if shards else options.scheduler,
        shards,
    )
    if shards:
        _refuse_other_run(shards, settings)
    return settings


def _refuse_other_run(shards: Shards, settings: Settings) -> None:
    theirs, ours = shards.first, settings.shared | settings_of(settings.plan)
    refuse_difference(theirs.options | theirs.settings, ours, shards.paths[0], "this merge")


def model_from_python(name: str, checkpoint: str | Path | None) -> Model:
    given = {} if checkpoint is None else {"checkpoint": str(checkpoint)}
    sources = Sources({"model": [name], **given})
    # A factory may load the network that it wraps, and the run puts its defences before that.
    for_the_run: dict[str, Any] = {"defence": [], "surrogate": None, "surrogate_checkpoint": None}
    sources.options = sources.options.model_copy(update=for_the_run)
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
    for model in filter(None, [*models.values(), *(each.surrogate for each in models.values())]):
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
            if name not in ATTACKS:
                raise GateError(f"each severity has its own table, as {attacks_named(name)[0]}")
            if unused := sorted(set(values) - ATTACKS[name].keys):
                raise unknown(f"budget key for {name}", unused[0], sorted(ATTACKS[name].keys))
            if name in overrides:
                raise GateError(f"{name} has two tables")
        except GateError as error:
            raise GateError(f"{sources.path}: attack, {written}: {error}") from None
        overrides[name] = values
    chosen = {each for name in sources.options.attack for each in attacks_named(name)}
    return {
        name: kind.budget(sources.options.preset).model_copy(update=overrides.get(name, {}))
        for name, kind in ATTACKS.items()
        if (name in chosen if chosen else kind.by_default)
    }
