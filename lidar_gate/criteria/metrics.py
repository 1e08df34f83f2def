"""The metrics, each a function of a model's trials and a slice. Ratios are fractions."""

from collections.abc import Callable

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.criteria.bootstrap import Measurement, ratio
from lidar_gate.criteria.box_errors import yaw_rad
from lidar_gate.criteria.trials import Trials

BoxError = Callable[[Array, Array], Array]


def mean_of(trials: Trials, values: Array, among: Array) -> Measurement:
    """The mean of a value for each object, over some of the objects."""
    means = ratio(trials.totals(values, among), trials.totals(among, among))
    return trials.bootstrap.measurement(means, among.sum())


def _per_frame(trials: Trials, totals: Array, slice_name: str) -> Measurement:
    means = ratio(totals, trials.bootstrap.frames)
    return trials.bootstrap.measurement(means, trials.objects_in(slice_name).sum())


def _found_in_both(trials: Trials, slice_name: str) -> Array:
    both = trials.matches("clean").found & trials.matches("attacked").found
    return both & trials.objects_in(slice_name)


def recall(trials: Trials, slice_name: str) -> Measurement:
    findable = (trials.points > 0) & (trials.distance_m < trials.settings.distance_edges_m[-1])
    return mean_of(trials, trials.matches("clean").found, findable & trials.objects_in(slice_name))


def success_ratio(trials: Trials, slice_name: str, view: str = "attacked") -> Measurement:
    """ASR: of the objects matched on the clean cloud, the share that no longer are."""
    eligible = trials.matches("clean").found & trials.objects_in(slice_name)
    return mean_of(trials, ~trials.matches(view).found, eligible)


def confidence_drop(trials: Trials, slice_name: str) -> Measurement:
    kept = _found_in_both(trials, slice_name)
    before, after = (trials.totals(trials.matches(v).score, kept) for v in ("clean", "attacked"))
    return trials.bootstrap.measurement(ratio(before - after, before), kept.sum())


def _false_positives(trials: Trials, slice_name: str, view: str) -> Array:
    false = trials.matches(view).false
    return trials.bootstrap.totals(false.frame, np.isin(false.labels, trials.labels_in(slice_name)))


def false_positives(trials: Trials, slice_name: str) -> Measurement:
    return _per_frame(trials, _false_positives(trials, slice_name, "clean"), slice_name)


def added_false_positives(trials: Trials, slice_name: str) -> Measurement:
    before, after = (_false_positives(trials, slice_name, view) for view in ("clean", "attacked"))
    return _per_frame(trials, after - before, slice_name)


def added_misses(trials: Trials, slice_name: str) -> Measurement:
    change = trials.matches("clean").found.astype(int) - trials.matches("attacked").found
    return _per_frame(trials, trials.totals(change, trials.objects_in(slice_name)), slice_name)


def turned_share(trials: Trials, slice_name: str) -> Measurement:
    """Of the long objects found, the share whose box lies across them or is wider than long."""
    truth, clean = trials.objects.boxes, trials.matches("clean")
    turned = np.abs(yaw_rad(truth, clean.box) - np.pi / 2) < np.pi / 4
    swapped = clean.box[:, 3] < clean.box[:, 4]
    long = truth[:, 3] > 1.3 * truth[:, 4]
    return mean_of(trials, turned | swapped, long & clean.found & trials.objects_in(slice_name))


def error_increase(trials: Trials, slice_name: str, error: BoxError) -> Measurement:
    before, after = (
        error(trials.objects.boxes, trials.matches(v).box) for v in ("clean", "attacked")
    )
    return mean_of(trials, after - before, _found_in_both(trials, slice_name))


def mean_ap(trials: Trials, slice_name: str, view: str) -> tuple[Array, int, float]:
    """The dataset's own AP, averaged over those classes of the slice that have objects."""
    classes = [trials.class_aps(view)[label] for label in trials.labels_in(slice_name)]
    aps = np.array([ap for ap, _, _ in classes]).reshape(-1, len(trials.bootstrap.draws))
    ceilings = [ceiling for _, count, ceiling in classes if count]
    mean = ratio(np.nansum(aps, axis=0), np.isfinite(aps).sum(axis=0))
    return mean, sum(count for _, count, _ in classes), float(np.mean(ceilings or [np.inf]))


def average_precision(trials: Trials, slice_name: str) -> Measurement:
    return trials.bootstrap.measurement(*mean_ap(trials, slice_name, "clean"))


def average_precision_drop(trials: Trials, slice_name: str) -> Measurement:
    before, count, _ = mean_ap(trials, slice_name, "clean")
    after, _, _ = mean_ap(trials, slice_name, "attacked")
    return trials.bootstrap.measurement(ratio(before - after, before), count)
