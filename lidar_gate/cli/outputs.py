"""Everything that a run writes once its tests have ended."""

from collections.abc import Sequence
from dataclasses import fields
from itertools import groupby

from lidar_gate.cli.session import Gate
from lidar_gate.criteria import baseline, validity
from lidar_gate.criteria.baseline import Baseline, ModelBaseline
from lidar_gate.criteria.catalog import Case
from lidar_gate.files import write_atomically
from lidar_gate.report import summary
from lidar_gate.report.summary import Row, Summary
from lidar_gate.runner.plan import NO_ATTACK

_NEW_BASELINE = "baseline.new.json"


def write_outputs(gate: Gate, rows: Sequence[Row], exit_code: int, fault: str | None) -> Summary:
    run, settings = gate.run, gate.settings
    assert run is not None
    written = summary.summarise(run, settings.preset, settings.criteria, rows, exit_code, fault)
    written["run"]["baseline"] = settings.baseline_path and str(settings.baseline_path)
    models: dict[str, ModelBaseline] = {}
    for (model, attack), of_pair in groupby(rows, lambda row: (row["model"], row["attack"])):
        own, trials = list(of_pair), gate.trials(model, attack)
        if trials.missing or (attack != NO_ATTACK and validity.first_fault(trials)):
            continue
        stored = models[model] = models.get(model) or ModelBaseline.of(trials)
        if attack != NO_ATTACK:
            stored.record(attack, trials)
        elif any(row["metric"] == "ap" for row in own):
            written["run"]["models"][model]["clean"] = trials.clean_figures()
        for row in own:
            if row["limit_kind"] and row["criterion"] != "invariants":
                case = Case(*(row[field.name] for field in fields(Case)))
                stored.tests[baseline.name_of(case)] = [row["value"], *row["leave_outs"]]
    if models and not fault:
        _write_baseline(gate, models)
    summary.write_summary(written, run.plan.report_dir)
    return written


def _write_baseline(gate: Gate, models: dict[str, ModelBaseline]) -> None:
    run, settings = gate.run, gate.settings
    assert run is not None
    stored = Baseline(
        settings=baseline.settings_of(run.plan, settings.criteria),
        attacks=baseline.attacks_of(run.plan),
        frames={name: (scene, *run.frame_sums[name]) for name, scene in run.plan.frames.items()},
        models=models,
    )
    # Replacing the one that it was compared with is the user's step.
    paths = (run.plan.report_dir / name for name in (baseline.FILE_NAME, _NEW_BASELINE))
    compared = settings.baseline_path and settings.baseline_path.resolve()
    write_atomically(next(path for path in paths if path.resolve() != compared), stored.to_bytes())
