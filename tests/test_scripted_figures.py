"""Every metric, through the real command, against figures worked out on paper from scripted.py."""

import json
import xml.etree.ElementTree as ET

import pytest
import scripted
from command import gate

from lidar_gate.report.table import model_table

# In each of 20 frames, six of seven objects are found. The attack loses two cars and misnames the
# pedestrian. KITTI's R40 gives 19/40 for 20 hits, and for the attacked cars half of the positions
# at a precision of 40/60.
CLEAN_AP = {"car": 1.0, "pedestrian": 19 / 40, "cyclist": 19 / 40}
ATTACKED_AP = {"car": 1 / 3, "pedestrian": 0.0, "cyclist": 19 / 40}
FIGURES = {
    ("clean", "ap"): {"car": (1.0, 80), "safety_critical": (19 / 40, 60)},
    ("clean", "recall"): {
        "car": (1.0, 80),
        "safety_critical": (2 / 3, 60),
        "near": (1.0, 40),
        "mid": (1.0, 60),
        "far": (1 / 2, 40),
    },
    ("clean", "fp_per_frame"): {"car": (1.0, 80), "safety_critical": (0.0, 60)},
    ("clean", "turned_share"): {"car": (0.0, 80)},
    ("classification", "asr"): {
        "all": (3 / 6, 120),
        "car": (2 / 4, 80),
        "safety_critical": (1 / 2, 40),
    },
    ("classification", "ap_drop"): {
        "all": (1 - sum(ATTACKED_AP.values()) / sum(CLEAN_AP.values()), 140),
        "car": (2 / 3, 80),
        "safety_critical": (1 / 2, 60),
    },
    ("classification", "confidence_drop"): {
        "all": (1 - (0.72 + 0.6 + 0.63) / (0.9 + 0.8 + 0.7), 60),
        "car": (1 - (0.72 + 0.6) / (0.9 + 0.8), 40),
        "safety_critical": (0.1, 20),
    },
    ("classification", "delta_fp"): {"all": (2, 140), "car": (1, 80), "safety_critical": (1, 60)},
    ("classification", "delta_fn"): {"all": (3, 140), "car": (2, 80), "safety_critical": (1, 60)},
    ("localization", "translation_increase_m"): {"all": (0.3 / 3, 60)},
    ("localization", "scale_increase"): {"all": (0.2 / 3, 60)},
    ("localization", "yaw_increase_rad"): {"all": (0.2 / 3, 60)},
    ("distance", "asr"): {"near": (1 / 2, 40), "mid": (1 / 3, 60), "far": (1.0, 20)},
    ("density", "asr"): {"sparse": (1.0, 20), "medium": (1 / 3, 60), "dense": (1 / 2, 40)},
    ("region", "asr"): {"inner": (2 / 6, 120), "outer": (1 / 6, 120)},
    ("validity", "gradient"): {"all": (0.0, 120)},
    ("validity", "budget"): {"all": (0.0, 120)},
    ("validity", "repeatable"): {"all": (0.0, 12)},
    ("validity", "agreement"): {"all": (0.0, 12)},
    ("validity", "direction"): {"all": (1.0, 12)},
    ("validity", "progress"): {"all": (1.0, 120)},
    ("validity", "large_budget"): {"all": (3 / 6, 12)},
    ("validity", "control"): {"all": (3 / 6, 120)},
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("figures")
    root = scripted.write_dataset(folder / "data", frames=20)
    return gate(*scripted.options("Scripted", root), folder=folder)


def test_every_figure_is_the_one_on_paper(outcome):
    rows = {(row["criterion"], row["metric"], row["slice"]): row for row in outcome.rows()}
    wanted = {
        (*key, name): each for key, slices in FIGURES.items() for name, each in slices.items()
    }
    assert set(rows) == set(wanted)
    for key, (value, count) in wanted.items():
        assert (rows[key]["value"], rows[key]["count"]) == (
            pytest.approx(value, abs=1e-5),
            count,
        ), key


def test_the_clean_map_is_shown_by_class(outcome):
    assert "clean mAP 0.6500 on 20 of the split's 20 frames" in outcome.output
    assert "AP by class: Car 1.000, Pedestrian 0.475, Cyclist 0.475" in outcome.output


def test_equal_frames_leave_no_room_for_doubt(outcome):
    for row in outcome.rows(metric="asr") + outcome.rows(metric="ap_drop"):
        assert (row["low"], row["high"]) == pytest.approx((row["value"], row["value"]))


def test_what_is_beyond_a_default_limit_fails(outcome):
    failed = {(row["metric"], row["slice"]) for row in outcome.rows(verdict="failed")}
    assert failed == {("asr", "far"), ("asr", "sparse"), ("ap_drop", "car")}
    assert outcome.code == 1
    assert outcome.summary["passed"] is False
    assert (
        "far objects: ASR 1.00 (1.00 to 1.00, 20 objects) is above the limit 0.75, "
        "set by the default (metric = asr, slice = far)"
    ) in outcome.output


def test_the_terminal_ends_with_a_table(outcome):
    (line,) = (line for line in outcome.output.splitlines() if line.startswith("perturbation "))
    cells = "FAIL .50/.59 pass .10 FAIL .50/.33/1.00 FAIL 1.00/.33/.50 pass .33/.17 pass .50"
    assert line.split()[1:] == cells.split()


def test_the_table_drops_only_a_leading_zero(outcome):
    row = outcome.row(metric="fp_per_frame", slice="car")
    assert model_table([{**row, "value": 10.5}]).endswith("pass 10.50/-")


def test_junit_and_allure_hold_the_same_results(outcome):
    reports = outcome.folder / "reports"
    suite = ET.parse(reports / "junit.xml").find("testsuite")
    assert (int(suite.get("tests")), suite.get("failures")) == (len(outcome.rows()), "3")
    results = [json.loads(f.read_text()) for f in reports.glob("allure-results/*-result.json")]
    assert len({result["historyId"] for result in results}) == len(outcome.rows())
    assert sum(result["status"] == "failed" for result in results) == 3
