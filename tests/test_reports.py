"""Every report of one run with a planted failure, whose names are all markup and formulas."""

import json
import re
import shlex
import shutil
import xml.etree.ElementTree as ET
from pathlib import Path

import layouts
import numpy as np
import pandas as pd
import pytest
import trimesh
from browser import needs_browser, needs_node, opened
from command import BIN, gate, run
from test_layouts import scenes

from lidar_gate.cli.options import as_arguments
from lidar_gate.report import html, markdown, study_tables
from lidar_gate.report.pictures import Pictures

MODEL = "=1+1 <img src=x onerror=window.injected=1> `a` $b$ @all"
CAR = "+<script>window.injected=2</script>"
FRAME = "-2+<b>3 $(touch x)"
PLANTED = "is above the limit 0.01"


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    layouts.custom(folder / "data", scenes(5))
    for number, path in enumerate(sorted((folder / "data/labels").iterdir())):
        path.write_text(path.read_text().replace("Car", CAR))
        for each in (path, folder / f"data/points/{path.stem}.bin"):
            each.rename(each.with_stem(f"{FRAME}{number}"))
    (folder / "robustness.toml").write_text(f"""
        limit = [
            {{ metric = "asr", max = 1 }}, {{ metric = "ap_drop", max = 1 }},
            {{ metric = "delta_fn", max = 99 }}, {{ metric = "asr", slice = "car", max = 0.01 }},
        ]
        run = {{ dataset = "custom", data_root = "data", split = "all", preset = "smoke" }}
        dataset = {{ car = ['{CAR}'] }}
        model.'{MODEL}' = {{ source = "pointpillars/demo", class_map = {{ Car = '{CAR}' }} }}
    """)
    args = "--model", MODEL, "--attack", "PD", "-m", "classification or distance or clean"
    outcome = gate(*args, folder=folder, GITHUB_STEP_SUMMARY=str(folder / "job.md"))
    outcome.reports, outcome.args = folder / "reports", args
    assert PLANTED in outcome.row(verdict="failed")["message"], outcome.output
    return outcome


@needs_browser
def test_the_page_starts_with_the_failure_and_its_3d_view_turns(outcome):
    with opened(outcome.reports / "report.html") as page:
        assert page.locator("h1").inner_text() == "Failed"
        finding = page.locator(".finding").inner_text()
        assert all(words in finding for words in (PLANTED, MODEL, CAR, FRAME))
        titles = [title.split(".")[0] for title in page.locator("h3").all_inner_texts()]
        assert titles == [
            *(f"Table {n}" for n in (1, 2, "3a", "3b")),
            *(f"Figure {n}" for n in range(2, 9)),
        ]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
        page.locator("#clean canvas").first.hover()
        camera = "document.getElementById('attacked').layout.scene.camera.eye.x"
        before = page.evaluate(camera)
        page.mouse.down()
        page.mouse.move(200, 300, steps=8)
        page.mouse.up()
        page.wait_for_function(f"{camera} != {before}")


@needs_browser
@needs_node
def test_allure_shows_the_failure_with_its_category_pictures_and_history(outcome, tmp_path):
    folder = Path(shutil.copytree(outcome.folder, tmp_path / "copy"))
    for step in (["report"], ["report"], ["run", *outcome.args, "--reuse"]):
        assert run("lidar-gate", *step, folder=folder).code == (step[0] == "run")
    assert not (folder / "reports/allure.html").exists(), "it is the last run's"
    run("lidar-gate", "report", folder=folder)
    assert len(list(folder.glob("reports/allure-history/*"))) == 2
    with opened(folder / "reports/allure.html") as page:
        page.get_by_text("detachment: share of objects lost (ASR), car").click()
        for words in (PLANTED, "Broken limit", "Figure 3", "Replay frame", CAR):
            page.get_by_text(words).first.wait_for()
        assert re.search(r"History\s*1\b", page.locator("body").inner_text())


def test_without_node_it_says_what_to_install(outcome):
    failed = run("lidar-gate", "report", folder=outcome.folder, PATH=str(BIN))
    assert (failed.code, "needs Node.js" in failed.output) == (4, True)


def test_allures_results_are_grouped_ranked_and_described(outcome):
    folder = outcome.reports / "allure-results"
    results = {
        r["name"]: r for r in map(json.loads, map(Path.read_text, folder.glob("*-result.json")))
    }
    failed = results["detachment: share of objects lost (ASR), car"]
    labels = {each["name"]: each["value"] for each in failed["labels"]}
    assert [labels[n] for n in ("epic", "feature", "story")] == [
        MODEL,
        "detachment",
        "classification",
    ]
    near = results["detachment: share of objects lost (ASR), near"]
    assert {"name": "severity", "value": "critical"} in near["labels"]
    assert all(
        words in failed["descriptionHtml"] for words in ("max 0.01", "max_share = 0.4", " to ")
    )
    assert "<img" not in failed["descriptionHtml"]
    assert all((folder / each["source"]).is_file() for each in failed["attachments"])
    categories = json.loads((folder / "categories.json").read_text())
    trace = failed["statusDetails"]["trace"]
    assert [c["name"] for c in categories if re.fullmatch(c["traceRegex"], trace)] == [
        "Broken limit"
    ]
    ET.parse(outcome.reports / "junit.xml")


def test_the_table_gives_the_same_asr_and_holds_no_formula(outcome):
    table = pd.read_csv(outcome.reports / "objects.csv")
    assert table.lost.sum() / table.eligible.sum() == pytest.approx(
        outcome.row(metric="asr", slice="all")["value"]
    )
    assert (set(table.model), f"'{CAR}" in set(table["class"])) == ({f"'{MODEL}"}, True)
    assert table.frame.str.startswith(f"'{FRAME}").all()
    assert table.x_m.dtype == float

    study, eligible = outcome.summary["study"][MODEL]["detachment"], table[table.eligible == 1]
    between = eligible[eligible.points_after.between(20, 49)]
    assert study["asr_by_density"][3][::3] == pytest.approx(
        [between.lost.mean(), len(between)], abs=1e-4
    )
    surer = table[table.clean_score > 0.25]
    assert study["asr_by_threshold"][4][0] == pytest.approx(
        1 - (surer.attacked_score > 0.25).mean(), abs=1e-4
    )


def test_the_markdown_is_short_and_its_names_are_code(outcome):
    text = (outcome.reports / "summary.md").read_text()
    assert text == (outcome.folder / "job.md").read_text()
    assert PLANTED in text
    prose = re.sub(r"(?m)^    .*$|(`+) .*? \1(?!`)", "", text)
    assert not set("<@$`") & set(prose), prose
    crowd = outcome.summary
    crowd["results"] = [row | {"model": f"m{n}"} for n in range(500) for row in crowd["results"]]
    crowd["run"]["models"] = {f"m{n}": crowd["run"]["models"][MODEL] for n in range(500)}
    assert len(markdown.render(crowd)) < 65_536


def test_the_attached_command_replays_the_very_trial(outcome):
    command = next(outcome.reports.glob("allure-results/*.txt")).read_text()
    program, *args = shlex.split(command)
    replayed = run(program, *args, "--output", Path.cwd(), folder=outcome.folder)
    table = pd.read_csv(outcome.reports / "objects.csv")
    own = table[table.frame == "'" + args[-1].removeprefix("--frame=")]
    assert f"{own.lost.sum()} of {own.eligible.sum()} objects lost" in replayed.output
    clean, attacked = (trimesh.load(f"{name}.ply") for name in ("clean", "attacked"))
    removed = (own.points - own.points_after).sum()
    assert (
        len(clean.vertices) - len(attacked.vertices) == (clean.colors[:, 0] > 200).sum() == removed
    )
    np.testing.assert_array_equal(clean.vertices, scenes(5)[int(args[-1][-1])].cloud[:, :3])


def test_a_signed_url_stays_out_of_the_reports():
    given = {"checkpoint": "https://me:secret@example.org/a.pth?signature=secret"}
    assert as_arguments(given) == ["--checkpoint=https://example.org/a.pth"]


def test_runs_made_apart_are_merged_if_they_are_alike(outcome):
    for name in ("old", "new"):
        shutil.copytree(outcome.reports, name)
    assert run("lidar-gate", "compare", "old", "new").code == 0
    page = Path("comparison/report.html").read_text()
    assert all(f"@all ({name})" in page for name in ("old", "new"))
    assert run("lidar-gate", "compare", "old", "new", "--output", "old").code == 4

    other = outcome.summary
    other["run"]["frame_ids"].pop()
    Path("new/summary.json").write_text(json.dumps(other))
    assert "differ in frame_ids" in run("lidar-gate", "compare", "old", "new").output


def test_the_published_figures_stand_only_beside_the_studys_set_up(outcome):
    def page_and_drops(**changes):
        summary = outcome.summary
        summary["run"] |= {"dataset": "nuscenes", "as_studied": True} | changes
        summary["run"]["budgets"]["lidattack"] = {}
        summary["run"]["models"][MODEL]["variant"] = "focalformer3d/nuscenes"
        return html.render(summary, Pictures(summary | {"study": {}}, [], None)), list(
            study_tables.tables(summary)
        )

    page, (clean, drops, *_) = page_and_drops()
    assert clean.rows[0][1].endswith("[0.705]")
    assert [cell.partition(" [")[2] for cell in drops.rows[0][2:]] == [
        "20.6 / 2.5]",
        "0.3 / -2.0]†",
    ]
    assert "corrected re-run" in page
    assert "corrected re-run" not in page_and_drops(as_studied=False)[0]
