"""The baseline file: what a later run needs of this one, in order to be compared with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from lidar_gate.arrays import Array
from lidar_gate.attacks.catalog import ATTACKS, groups_of
from lidar_gate.criteria.catalog import METRICS_VERSION, Case, CriteriaSettings
from lidar_gate.criteria.metrics import mean_ap
from lidar_gate.criteria.trials import Trials
from lidar_gate.datasets.frame import sums_agree
from lidar_gate.errors import GateError, named
from lidar_gate.files import read_stored
from lidar_gate.runner.plan import Plan

FORMAT = 1
FILE_NAME = "baseline.json"
_VIEWS = ("attacked", "inner", "outer")


class ModelBaseline(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    classes: list[str]
    clean_scores: list[Annotated[float, Field(ge=0, le=1)]]
    """Per object; 0 where it was not found."""
    false_positives: int = Field(ge=0)
    survivors: dict[str, Annotated[str, Field(pattern="^[0-7]*$")]] = {}
    """By attack, a digit for each object, whose bits say in which of the views it was found."""
    tests: dict[str, list[float | None]] = {}
    """Each test's value, then its value with each group of frames left out."""
    corrupted_aps: dict[str, Annotated[float, Field(ge=0, le=1)]] = {}
    borrowed: list[str] = []
    """The attacks that were made on a surrogate."""

    @classmethod
    def of(cls, trials: Trials) -> "ModelBaseline":
        clean = trials.matches("clean")
        return cls(
            classes=[trials.dataset.classes[label] for label in trials.tested_labels],
            clean_scores=np.nan_to_num(clean.score).round(5).tolist(),
            false_positives=len(clean.false),
        )

    def record(self, attack: str, trials: Trials) -> None:
        digits = sum(trials.matches(view).found << bit for bit, view in enumerate(_VIEWS))
        self.survivors[attack] = "".join(map(str, np.asarray(digits)))
        if groups_of(attack):
            ap = mean_ap(trials, "all", "attacked")[0][0]
            self.corrupted_aps[attack] = float(np.nan_to_num(ap).clip(0, 1))

    def found_in(self, attack: str, view: str) -> Array:
        digits = np.frombuffer(self.survivors[attack].encode(), np.uint8)
        return (digits >> _VIEWS.index(view) & 1).astype(bool)


class Baseline(BaseModel):
    format: int = FORMAT
    settings: dict[str, Any]
    attacks: dict[str, dict[str, Any]]
    frames: dict[str, tuple[str, float, float, float]] = Field(min_length=1)
    """By id: the scene, the number of points, and a sum each over the cloud and the labels."""
    models: dict[str, ModelBaseline]

    def to_bytes(self) -> bytes:
        return f"{self.model_dump_json()}\n".encode()

    def model_for(self, name: str, plan: Plan) -> ModelBaseline:
        if name in self.models:
            return self.models[name]
        if len(self.models) == len(plan.models) == 1:
            return next(iter(self.models.values()))
        raise GateError(f"it has no model {name}, only {', '.join(self.models)}")

    def refuse_other_settings(self, plan: Plan, criteria: CriteriaSettings) -> None:
        _refuse_difference("", self.settings, settings_of(plan, criteria))
        for name in plan.models:
            measured = self.model_for(name, plan).survivors
            if lacking := [attack for attack in plan.attacks if attack not in measured]:
                raise GateError(
                    f"it holds no valid run of {lacking[0]} on {name}; its attacks are "
                    f"{', '.join(measured) or 'none'}"
                )
            tests = self.model_for(name, plan).tests
            for attack in filter(plan.has_curve, plan.attacks):
                if name_of(Case(name, "", attack, "curve", "median_budget", "all")) not in tests:
                    raise GateError(
                        f"it holds no curve of {attack} on {name}; make it with --curve"
                    )
        for attack, ours in attacks_of(plan).items():
            _refuse_difference(f"{attack}'s ", self.attacks.get(attack, {}), ours)
        if odd := sorted(set(self.frames) ^ set(plan.frames)):
            raise GateError(
                f"it was made on other frames: {len(self.frames)} there and {len(plan.frames)} "
                f"here, and only one of the two has {odd[0]}"
            )

    def refuse_other_data(self, plan: Plan, sums: Mapping[str, tuple[float, float, float]]) -> None:
        for frame_id, (scene, *theirs) in self.frames.items():
            alike = sums_agree(theirs, sums[frame_id])
            if not alike.all() or scene != plan.frames[frame_id]:
                what = "sequence" if alike.all() else "cloud" if alike[2] else "labels"
                raise GateError(f"it was made with other data: the {what} of frame {frame_id}")


def settings_of(plan: Plan, criteria: CriteriaSettings) -> dict[str, Any]:
    kind = plan.dataset_kind
    return {
        "dataset": plan.dataset,
        "car": list(kind.car),
        "safety_critical": list(kind.safety_critical),
        "recipe": plan.recipe,
        "metrics version": METRICS_VERSION,
        **criteria.model_dump(exclude={"min_objects"}),
    }


def attacks_of(plan: Plan) -> dict[str, dict[str, Any]]:
    return {
        name: {"version": ATTACKS[name].version, **budget.model_dump(exclude_none=True)}
        for name, budget in plan.attacks.items()
    }


def name_of(case: Case) -> str:
    return f"{case.attack} {case.criterion} {case.metric} {case.slice}"


def _refuse_difference(whose: str, theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    for key in {**ours, **theirs}:
        if theirs.get(key) != ours.get(key):
            raise GateError(f"{whose}{key} is {theirs.get(key)} there, and {ours.get(key)} here")


def baseline_file(path: Path) -> Path:
    return path / FILE_NAME if path.is_dir() else path


def read_baseline(path: Path) -> Baseline:
    stored = read_stored(path, FILE_NAME, FORMAT)
    with named(path, f"not a {FILE_NAME}"):
        if "results" in stored:
            raise GateError(f"{path}: this is a summary; the baseline is {FILE_NAME} beside it")
        baseline = Baseline.model_validate(stored)
        for model in baseline.models.values():
            if {len(each) for each in model.survivors.values()} - {len(model.clean_scores)}:
                raise ValueError("its lists of objects differ in length")
            if set(filter(groups_of, model.survivors)) - model.corrupted_aps.keys():
                raise ValueError("it lacks a corruption's AP")
        return baseline
