"""Everything that a run writes once its tests have ended."""

import json
import os
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from lidar_gate.attacks.catalog import groups_of
from lidar_gate.cli.session import Gate
from lidar_gate.criteria import baseline
from lidar_gate.criteria.baseline import Baseline, ModelBaseline
from lidar_gate.criteria.catalog import NOT_COMPARED
from lidar_gate.criteria.curves import curve_of
from lidar_gate.criteria.metrics import success_ratio
from lidar_gate.criteria.study import study_of
from lidar_gate.criteria.transfer import as_judged
from lidar_gate.criteria.trials import Trials
from lidar_gate.criteria.verdicts import doubt_about
from lidar_gate.files import replacing, write_atomically
from lidar_gate.report import exhibits, folder, markdown, summary
from lidar_gate.report.objects_csv import ObjectsCsv
from lidar_gate.report.summary import Row, Summary
from lidar_gate.runner.plan import NO_ATTACK
from lidar_gate.runner.run import Run


class Outputs:
    def __init__(
        self, gate: Gate, run: Run, rows: Sequence[Row], exit_code: int, fault: str | None
    ) -> None:
        self._gate, self._run, self._rows, settings = gate, run, rows, gate.settings
        self.summary: Summary = summary.summarise(
            run, settings.preset, settings.criteria, rows, exit_code, fault
        )
        self.summary["run"]["baseline"] = settings.baseline_path and str(settings.baseline_path)
        for name, facts in self.summary["run"]["models"].items():
            facts["options"] = settings.options[name]
        self._baselines: dict[str, ModelBaseline] = {}
        self._exhibits: list[exhibits.Exhibit] = []

    def write(self, allure_folder: Path) -> None:
        """summary.json comes last, so that it stands only beside whole reports."""
        where, example = self._run.plan.report_dir, self._run.example
        # The mark tells a spreadsheet the encoding.
        with (
            replacing(where / folder.OBJECTS) as path,
            path.open("w", encoding="utf-8-sig", newline="") as file,
        ):
            self._go_through_trials(ObjectsCsv(file))
        if self._baselines and not self.summary["fault"]:
            self._write_baseline()
        # The plotting libraries then take the memory that the trials have left.
        self._gate.release_trials()
        from lidar_gate.report import allure_results, html
        from lidar_gate.report.pictures import Pictures

        pictures, text = (
            Pictures(self.summary, self._exhibits, example),
            markdown.render(self.summary),
        )
        page = html.render(self.summary, pictures)
        allure_results.complete(allure_folder, self.summary, pictures)
        stored: dict[str, Any] = {
            "format": exhibits.FORMAT,
            "lost": self._exhibits,
            "example": example,
        }
        for name, content in (
            (folder.EXHIBITS, json.dumps(stored)),
            (folder.HTML, page),
            (folder.MARKDOWN, text),
        ):
            write_atomically(where / name, content.encode())
        if job_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(job_summary).open("a", encoding="utf-8") as file:
                file.write(text)
        summary.write_summary(self.summary, where)

    def _go_through_trials(self, objects: ObjectsCsv) -> None:
        attacked = {row["model"] for row in self._rows if row["attack"] != NO_ATTACK}
        for (model, attack), of_pair in groupby(
            self._rows, lambda row: (row["model"], row["attack"])
        ):
            if self._run.plan.members(attack):
                continue
            rows, trials = list(of_pair), self._gate.trials(model, attack)
            # No figure may come from the frames that happen to remain, or from an invalid attack.
            if doubt_about(trials):
                continue
            self._add_to_baseline(model, attack, trials, rows)
            if attack != NO_ATTACK or model not in attacked:
                objects.add(model, attack, trials)
            if attack != NO_ATTACK:
                self._add_figures(model, attack, trials)
                slices = dict.fromkeys(["all", *(row["slice"] for row in rows if row["cause"])])
                self._exhibits += exhibits.worst_objects(model, attack, trials, slices)
            elif any(row["metric"] == "ap" for row in rows):
                self.summary["run"]["models"][model]["clean"] = trials.clean_figures()
            del trials

    def _add_figures(self, model: str, attack: str, trials: Trials) -> None:
        plan, summary = self._run.plan, self.summary
        if groups_of(attack):
            return
        summary["study"].setdefault(model, {})[attack] = study_of(trials)
        if plan.has_curve(attack):
            summary["curves"].setdefault(model, {})[attack] = curve_of(trials, plan.attacks[attack])
        judged = {n: as_judged(trials, f) for n, f in self._run.models.items() if n != model}
        if judged := {name: each for name, each in judged.items() if not each.missing}:
            summary["transfer"].setdefault(attack, {})[model] = {
                name: success_ratio(each, "all").figure()
                for name, each in {model: trials, **judged}.items()
            }

    def _add_to_baseline(self, model: str, attack: str, trials: Trials, rows: list[Row]) -> None:
        stored = self._baselines[model] = self._baselines.get(model) or ModelBaseline.of(trials)
        if attack != NO_ATTACK:
            stored.record(attack, trials)
            stored.borrowed = list(self._run.models[model].borrowed)
        for row in rows:
            if row["criterion"] not in NOT_COMPARED:
                stored.tests[baseline.name_of(summary.case_of(row))] = [
                    row["value"],
                    *row["leave_outs"],
                ]

    def _write_baseline(self) -> None:
        plan, settings = self._run.plan, self._gate.settings
        stored = Baseline(
            settings=baseline.settings_of(plan, settings.criteria),
            attacks=baseline.attacks_of(plan),
            frames={
                name: (scene, *self._run.frame_sums[name]) for name, scene in plan.frames.items()
            },
            models=self._baselines,
        )
        # Replacing the one that it was compared with is the user's step.
        paths = (plan.report_dir / name for name in (baseline.FILE_NAME, folder.NEW_BASELINE))
        compared = settings.baseline_path and settings.baseline_path.resolve()
        write_atomically(
            next(path for path in paths if path.resolve() != compared), stored.to_bytes()
        )
