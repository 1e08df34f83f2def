"""Average precision and intervals, against slow and literal versions of their definitions."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lidar_gate.criteria import validity
from lidar_gate.criteria.bootstrap import Bootstrap, ratio
from lidar_gate.criteria.catalog import CriteriaSettings
from lidar_gate.criteria.scoring import centre_distance, kitti, waymo
from lidar_gate.criteria.trials import Trials
from lidar_gate.datasets.catalog import DATASETS
from lidar_gate.geometry.iou import iou_matrix
from lidar_gate.geometry.matching import ScoredBoxes
from lidar_gate.runner.trial import Trial

CAR, PEDESTRIAN, VAN = 0, 1, 3
IMAGE_FROM_LIDAR = np.array([[621, -720, 0, 0], [188, 0, -720, 0], [1, 0, 0, 0.0]])


def cars_at(xy):
    return np.array([[x, y, 0, 4, 1.6, 1.5, 0] for x, y in xy], dtype=np.float32).reshape(-1, 7)


def trial_of(boxes, views, labels=None, moderate=None):
    count = len(boxes)
    extras = {
        "moderate": np.ones(count, bool) if moderate is None else moderate,
        "level": np.ones(count),
        "image_from_lidar": IMAGE_FROM_LIDAR,
        "camera_from_lidar": np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0.0]]),
    }
    labels = np.zeros(count, int) if labels is None else labels
    return Trial(boxes, labels, np.ones(count), np.ones(count), extras, views)


def found_at(xy):
    return ScoredBoxes(cars_at(xy), np.linspace(0.9, 0.5, len(xy)), np.zeros(len(xy), int))


def random_trial(rng):
    """Crowded objects, some hard or of other classes, with near misses, doubles and small boxes."""
    boxes = cars_at(rng.uniform([38, -2], [48, 2], (rng.integers(1, 7), 2)))
    boxes = np.concatenate([boxes, boxes[:1] + np.float32([0.3, 0, 0, 0, 0, 0, 0])])
    labels = rng.choice([CAR, CAR, CAR, VAN, PEDESTRIAN], len(boxes))
    guesses = boxes[rng.integers(len(boxes), size=rng.integers(10))]
    guesses[:, :2] += rng.normal(0, [0.3, 0.1], (len(guesses), 2))
    scores = -np.sort(-rng.random(len(guesses)))
    found = ScoredBoxes(guesses, scores, rng.choice([CAR] * 5 + [PEDESTRIAN], len(guesses)))
    return trial_of(boxes, {"clean": found}, labels, rng.random(len(boxes)) < 0.8)


def literal_r40(trials):
    def count(trial, threshold):
        found, hits = trial.found["clean"], []
        ious = iou_matrix(
            torch.tensor(trial.boxes).double(), torch.tensor(found.boxes).double()
        ).numpy()
        small = 720 * 1.5 / (found.boxes[:, 0] - 2) < 25
        free = [
            j
            for j, score in enumerate(found.scores)
            if score >= (threshold or 0) and (small[j] or found.labels[j] == CAR)
        ]
        for i, label in enumerate(trial.labels):
            close = [j for j in free if ious[i, j] > 0.7]
            if label in (CAR, VAN) and close:
                tall = [j for j in close if not small[j]]
                j = max(tall, key=ious[i].__getitem__) if threshold and tall else close[0]
                free.remove(j)
                if label == CAR and trial.extras["moderate"][i] and not small[j]:
                    hits.append(found.scores[j])
        return hits, sum(not small[j] for j in free)

    valid = sum(((trial.labels == CAR) & trial.extras["moderate"]).sum() for trial in trials)
    scores = sorted((score for trial in trials for score in count(trial, None)[0]), reverse=True)
    precisions, recall = [], 0.0
    for i, score in enumerate(scores, start=1):
        if i == len(scores) or not (i + 1) / valid - recall < recall - i / valid:
            recall += 1 / 40
            counts = [count(trial, score) for trial in trials]
            true, false = sum(len(hits) for hits, _ in counts), sum(wrong for _, wrong in counts)
            precisions.append(true / max(1, true + false))
    return sum(max(precisions[slot:]) for slot in range(1, len(precisions))) / 40


def ap(module, trials, weights=None):
    draws = np.array([[1] * len(trials), weights or [1] * len(trials)], dtype=float)
    bootstrap = Bootstrap(np.arange(len(trials)), draws)
    return module.Scorer(trials, "clean").class_ap(CAR, "Car", bootstrap).resampled[1]


@pytest.mark.parametrize(("seed", "frames"), [(0, 8), (1, 12), (2, 40), (3, 90)])
def test_r40_equals_the_literal_definition(seed, frames):
    rng = np.random.default_rng(seed)
    trials = [random_trial(rng) for _ in range(frames)]
    assert ap(kitti, trials) == pytest.approx(literal_r40(trials))
    assert ap(kitti, trials) > 0


@pytest.mark.parametrize("module", [kitti, centre_distance, waymo])
@given(st.lists(st.integers(0, 3), min_size=6, max_size=6).filter(any))
def test_a_frames_weight_equals_repeating_it(module, weights):
    rng = np.random.default_rng(1)
    trials = [random_trial(rng) for _ in weights]
    repeated = [trial for trial, weight in zip(trials, weights, strict=True) for _ in range(weight)]
    assert ap(module, trials, weights) == pytest.approx(ap(module, repeated), nan_ok=True)


def test_centre_distance_ap_on_paper():
    truth = cars_at([(10, 0), (20, 0), (60, 0)])  # The last is out of range.
    # Within 0.5 and 1 m only the first is found: precision is 1 up to a recall of 0.5, where the
    # miss makes it 0.5. Within 2 and 4 m both are found.
    half = (39 * 0.9 + 0.4) / 90 / 0.9
    trial = trial_of(truth, {"clean": found_at([(10, 0), (21.5, 0)])})
    assert ap(centre_distance, [trial]) == pytest.approx((2 * half + 2 * 1.0) / 4)


@pytest.mark.parametrize("module", [kitti, centre_distance, waymo])
def test_no_detections_score_zero(module):
    assert ap(module, [trial_of(cars_at([(10, 0)]), {"clean": found_at([])})] * 2) == 0


def interval(scenes, values):
    bootstrap, frames = Bootstrap.over(scenes), np.arange(len(values))
    means = ratio(bootstrap.totals(frames, values), bootstrap.totals(frames, np.ones(len(values))))
    measured = bootstrap.measurement(means, len(values))
    return measured.low, measured.high


def test_the_interval_is_the_normal_one_and_knows_of_scenes():
    values = np.tile([0.0, 1.0], 50)
    by_100 = pytest.approx((0.5 - 1.96 * 0.05, 0.5 + 1.96 * 0.05), abs=0.015)
    assert interval([str(n) for n in range(100)], values) == by_100
    # Four copies of each frame tell no more, if they are known to be one scene.
    assert interval([str(n // 4) for n in range(400)], values.repeat(4)) == by_100
    # Two scenes are too few to draw from, so they are cut into 20 runs of neighbours.
    by_20 = pytest.approx((0.5 - 1.96 * 0.5 / 20**0.5, 0.5 + 1.96 * 0.5 / 20**0.5), abs=0.03)
    assert interval([str(n // 50) for n in range(100)], values[:20].repeat(5)) == by_20


def test_a_long_resampled_curve_is_close_to_the_exact_one():
    rng = np.random.default_rng(2)
    trials, weights = [random_trial(rng) for _ in range(600)], rng.poisson(1, 600).tolist()
    repeated = [trial for trial, weight in zip(trials, weights, strict=True) for _ in range(weight)]
    wanted = ap(centre_distance, repeated)
    assert ap(centre_distance, trials, weights) == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize(("lost_to_chance", "is_fault"), [(6, False), (7, True)])
def test_an_attack_that_chance_beats_is_invalid(lost_to_chance, is_fault):
    """Six tosses fall one way with a chance of 1/64, and seven with 1/128."""
    xy = [(5 * n, 0) for n in range(1, 10)]
    views = {
        "clean": found_at(xy),
        "attacked": found_at(xy),
        "control": found_at(xy[lost_to_chance:]),
    }
    by_frame = {"a": trial_of(cars_at(xy), views)}
    trials = Trials(by_frame, {}, {"a": "a"}, DATASETS["simulated"], [CAR], CriteriaSettings())
    assert bool(validity.control(trials).fault) == is_fault
