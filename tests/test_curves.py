"""ASR against budget."""

from pathlib import Path

import numpy as np
import pytest
import scripted
from bench import Bench
from command import run

from lidar_gate import GateError
from lidar_gate.cli.settings import resolve_settings
from lidar_gate.criteria import curves, metrics


def test_the_curve_and_its_median_are_those_worked_out_on_paper(tmp_path):
    root = scripted.write_dataset(tmp_path / "data", 3)
    names = [f"{scripted.__file__}:{name}" for name in ("GivesWay", "Sturdier")]
    Path("robustness.toml").write_text('[[limit]]\nmetric = "median_budget"\nmin = 0.78')
    outcome = run("lidar-gate", "curve", *scripted.options("GivesWay", root), "--model", names[1])
    frail, sturdy = (outcome.summary["curves"][name]["perturbation"] for name in names)
    assert frail["budgets"] == [0.0125, 0.025, 0.05, 0.1, 0.2]
    assert [round(6 * each[0]) for each in frail["asr"]] == [1, 2, 4, 5, 5]
    assert [round(6 * each[0]) for each in sturdy["asr"]] == [0, 0, 5, 5, 6]
    # At the run's budget the sturdier one looks the worse. Half are lost at 0.0375 and at 0.04 m.
    assert (frail["median"][0], sturdy["median"][0]) == pytest.approx((0.0375, 0.04))
    rows = outcome.rows(metric="median_budget")
    assert [row["value"] for row in rows] == pytest.approx([0.75, 0.8])
    assert [row["verdict"] for row in rows] == ["failed", "passed"]
    assert "0.0375" in outcome.output
    assert "perturbation: ASR by budget" in Path("reports/report.html").read_text()


@pytest.mark.parametrize(
    "attack", ["attachment", "detachment", "perturbation", "non_end_to_end", "lidattack", "pgd"]
)
def test_a_curve_moves_no_verdict_and_rises_at_little_cost_in_queries(attack):
    def made(**options):
        bench, queries = Bench(attack=[attack], frames=2, **options), []
        bench.detector.detector.backbone.register_forward_pre_hook(lambda *_: queries.append(1))
        return bench.trials(attack), len(queries), bench.plan.attacks[attack]

    (plain, usual, _), (trials, queries, budget) = made(), made(curve=True)
    assert trials.fault is None
    np.testing.assert_array_equal(trials.matches("attacked").score, plain.matches("attacked").score)
    ratios = [each[0] for each in curves.curve_of(trials, budget)["asr"]]
    assert ratios[2] == pytest.approx(metrics.success_ratio(plain, "all").value, abs=1e-5)
    assert ratios[0] < ratios[2] < ratios[4]
    assert usual < queries <= 2.5 * usual


def test_the_recipes_have_no_budget_to_vary():
    with pytest.raises(GateError, match="--curve needs bounded searches"):
        resolve_settings({"curve": True, "preset": "paper"})
