"""--shard and `lidar-gate merge`."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
import scripted
from command import gate, run

from lidar_gate import GateError
from lidar_gate.cli.settings import resolve_settings


def merge(*args, **options):
    return run("lidar-gate", "merge", *args, **options)


def test_merged_shards_give_the_values_of_one_run():
    args = ["--frames", 3, "--preset", "smoke", "--attack", "PD", "--attack", "fgsm", "--curve"]
    args += ["--attack", "snow_heavy", "--model=pointpillars", "--model=pointpillars/demo-hardened"]
    wanted = gate(*args, OMP_NUM_THREADS="1")
    rows, figures = wanted.rows(), [wanted.summary[key] for key in ("curves", "transfer", "study")]
    baseline = Path("reports/baseline.json").read_text()
    for number, workers in ((2, 0), (1, 2)):
        shard = gate(*args, "--shard", f"{number}/2", "-n", workers, OMP_NUM_THREADS="1")
        assert (shard.code, "lidar-gate merge" in shard.output) == (0, True), shard.output
    assert not Path("reports/summary.json").exists()

    merged = merge()
    assert (merged.code, merged.rows()) == (wanted.code, rows), merged.output
    assert [merged.summary[key] for key in ("curves", "transfer", "study")] == figures
    assert Path("reports/baseline.json").read_text() == baseline


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Both shards of a run, and a second shard with another seed. Their inputs are then gone."""
    folder = tmp_path_factory.mktemp("shards")
    source = shutil.copy(scripted.__file__, folder / "detector.py")
    root = scripted.write_dataset(folder / "data", 6)
    args = "--model", f"{source}:Scripted", *scripted.options("", root)[2:]
    for name, more in {"a": ["1/2"], "b": ["2/2"], "other": ["2/2", "--seed", 1]}.items():
        assert gate(*args, "--report-dir", name, "--shard", *more, folder=folder).code == 0
    shutil.rmtree(root)
    Path(source).unlink()
    return folder


def test_a_merge_needs_only_the_shards_and_takes_its_own_limits(made):
    Path("robustness.toml").write_text('[[limit]]\nmetric = "asr"\nslice = "all"\nmax = 0.4')
    outcome = merge(made / "b", "--report-dir", "reports", made / "a/shard-1-of-2.zip")
    row = outcome.row(metric="asr", slice="all")
    assert (outcome.code, row["verdict"], row["value"], row["count"]) == (1, "failed", 0.5, 36)
    assert not outcome.rows(criterion="invariants"), "the shards' -m was not taken over"
    missing = merge(made / "a")
    assert (missing.code, "shard 2/2 is missing" in missing.output) == (4, True)
    assert not Path("reports/summary.json").exists()


def rewritten(made, change):
    with zipfile.ZipFile(made / "b/shard-2-of-2.zip") as old, zipfile.ZipFile("b.zip", "w") as new:
        manifest = json.loads(old.read("manifest.json"))
        change(manifest)
        new.writestr("manifest.json", json.dumps(manifest))
    return "b.zip"


def refusal(*places):
    with pytest.raises(GateError) as caught:
        resolve_settings({"merge": list(places)})
    return str(caught.value)


def test_shards_of_other_runs_are_refused(made):
    def other_weights(manifest):
        next(iter(manifest["models"].values()))["fingerprint"] = "0"

    def other_data(manifest):
        manifest["frame_sums"]["000004"][0] += 50

    first = made / "a"
    assert "differ in seed" in refusal(first, made / "other")
    assert "differ in the weights or code" in refusal(first, rewritten(made, other_weights))
    assert "the data of frame 000004" in refusal(first, rewritten(made, other_data))
    assert "number of shards" in refusal(first, rewritten(made, lambda m: m.update(shard=[2, 3])))
    assert "in format 2" in refusal(first, rewritten(made, lambda m: m.update(format=2)))
    assert "are both shard 2/2" in refusal(first, made / "b", rewritten(made, id))
    assert "no shard is there" in refusal(first, "nowhere")
    Path("cut.zip").write_bytes((made / "b/shard-2-of-2.zip").read_bytes()[:-100])
    assert "cut.zip: not a whole shard" in refusal(first, "cut.zip")
    Path("robustness.toml").write_text("[attack.PB]\nmax_shift_m = 0.2")
    assert "this merge differ in the budget of perturbation" in refusal(first, made / "b")


def test_a_shard_that_has_lost_its_trials_cannot_pass(made):
    outcome = merge(made / "a", rewritten(made, id))
    assert (outcome.code, outcome.verdicts()) == (1, {"inconclusive"})


def test_a_shard_that_misses_a_trial_fails_and_leaves_no_file(tmp_path):
    args = *scripted.options("Logged", scripted.write_dataset(tmp_path / "data", 4)), "--shard=2/2"
    assert gate(*args).code == 0
    Path("mishap").write_text("raise")
    outcome = gate(*args)
    assert (outcome.code, "out of luck" in outcome.output) == (1, True)
    assert not list(Path("reports").glob("*.zip"))


@pytest.mark.parametrize("written", ["0/2", "3/2", "1", "1/0", "a/b"])
def test_a_shard_is_written_as_i_of_n(written):
    with pytest.raises(GateError, match="I/N, with I from 1 to N"):
        resolve_settings({"shard": written})


def test_a_mistyped_shard_touches_nothing_beside_the_report_folder():
    own = [Path("reports.zip"), Path("junit.xml")]
    for file in own:
        file.touch()
    assert gate("--shard", "0/2").code == 4
    assert all(file.exists() for file in own)
