"""No broken detector passes, though every limit on its robustness is as loose as can be."""

from pathlib import Path

import pytest
import sabotaged
import torch
from bench import Bench
from command import gate

from lidar_gate.criteria import metrics, validity
from lidar_gate.detectors.checked import OutOfMemory
from lidar_gate.runner.driver import Driver

LOOSE = (
    "limit = ["
    + ", ".join(
        f'{{metric = "{name}", max = {bound}}}'
        for name, bound in {
            "asr": 1,
            "ap_drop": 1,
            "confidence_drop": 1,
            "delta_fn": 99,
            "yaw_increase_rad": 4,
        }.items()
    )
    + "]"
)
# Each with the test that must catch it.
SABOTAGED = {
    "NoGradient": "gradient",
    "GradientNotFinite": "gradient",
    "WrongSign": "direction",
    "ShuffledGradient": "direction",
    "DecoyGradient": "direction",
    "TimidCandidates": "agreement",
    "MisnamedCandidates": "agreement",
    "CandidatesOfAnotherModel": "agreement",
    "Remembers": "progress",
    "BarelyListens": "large_budget",
    "NeverLetsGo": "large_budget",
    "KeepsState": "repeatable",
    "OwnRandomness": "repeatable",
    "ScoresNotFinite": "budget",
    "SeesOnlyTheObvious": "recall",
}


def model(name):
    return f"{sabotaged.__file__}:{name}"


def run_all(folder, names, *args):
    (folder / "robustness.toml").write_text(LOOSE)
    models = (f"--model={model(name)}" for name in names)
    return gate(*models, "--preset", "smoke", "--frames", 3, "--attack", "PB", *args, folder=folder)


def test_no_sabotaged_detector_passes_and_the_sound_ones_do():
    outcome = run_all(
        Path.cwd(), ["Sound", "Randomised", *SABOTAGED], "-m", "not (invariants or transfer)"
    )
    for name in ("Sound", "Randomised"):
        assert outcome.verdicts(model=model(name)) <= {"passed", "skipped"}, name
    assert outcome.output.count("each step is taken over 4 draws") == 3
    for name, test in SABOTAGED.items():
        assert outcome.verdicts(model=model(name), metric=test) & {"failed", "inconclusive"}, name
        assert (
            outcome.row(model=model(name), metric="asr", slice="all")["verdict"] == "inconclusive"
        )


def test_each_invariant_catches_its_own_fault_with_the_least_example():
    faults = {
        "OrderMatters": ("reordered", "With seed = 0: frame val-"),
        "ScalesToItsExtent": ("out_of_range", "With points = 1, distance_m = 500"),
        "MixesItsBatch": ("batched", "With before = 1"),
        "CannotTakeNothing": ("tiny_clouds", "With points = 0, all_alike = False: the detector's"),
        "KnowsItsPlace": ("turned", "With degrees = "),
    }
    outcome = run_all(Path.cwd(), ["Sound", *faults], "-m", "invariants")
    assert outcome.verdicts(model=model("Sound")) == {"passed"}
    for name, (metric, words) in faults.items():
        row = outcome.row(model=model(name), metric=metric)
        assert (row["verdict"], words in row["message"]) == ("failed", True), row
    assert not Path(".hypothesis").exists()


def test_an_invariant_has_a_limit_like_any_other():
    Path("robustness.toml").write_text('[[limit]]\nmetric = "reordered"\nmax = 1.0')
    args = "--model", model("OrderMatters"), "--frames", 3, "-k", "reordered", "--attack", "PB"
    assert gate(*args).code == 0


def test_an_attack_that_a_black_box_beats_is_invalid():
    trials = Bench(attack=["PA"], preset="smoke", frames=3).trials("attachment")
    survived = trials.matches("attacked").found
    trials.rival_survivors = survived
    assert validity.black_box(trials).fault is None
    trials.rival_survivors = survived & (trials.points > 100)
    assert "a black-box search with the same budget lost" in validity.first_fault(trials)


def test_a_randomised_detector_is_searched_over_draws():
    bench = Bench(model=[model("Randomised")], attack=["fgsm"], frames=2)
    drops = []
    for draws in (1, 8):
        bench.attacker.driver = Driver(bench.detector, 1, draws)
        drops.append(metrics.confidence_drop(bench.trials("fgsm"), "all").value)
    assert drops[1] > drops[0] > 0


@pytest.mark.parametrize("attack", ["perturbation", "non_end_to_end", "lidattack"])
def test_out_of_memory_is_tried_again_with_a_smaller_batch(attack):
    bench = Bench(attack=[attack], preset="smoke", frames=3, glimpses=False)
    wanted, fits = bench.trials(attack).matches("attacked").score, [1]

    def refuse(_network, inputs):
        if len(inputs[0]) > fits[0]:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")

    bench.detector.detector.register_forward_pre_hook(refuse)
    bench.attacker.driver.batch_size = 4
    assert bench.trials(attack).matches("attacked").score == pytest.approx(wanted, nan_ok=True)
    fits[0] = 0
    with pytest.raises(OutOfMemory, match="CUDA out of memory"):
        bench.trials(attack)
