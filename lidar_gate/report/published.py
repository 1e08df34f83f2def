"""The figures that the study published (Chandorkar et al., ECCV 2026), and when ours compare."""

from lidar_gate.detectors.variants import USUAL_VARIANTS
from lidar_gate.report.summary import Summary

_ATTACKS = ("lidattack", "attachment", "perturbation", "detachment", "non_end_to_end")
_PP, _PN, _CP, _FF = "pointpillars", "pillarnest", "centerpoint", "focalformer3d"

MAP_PERCENT = {
    "nuscenes": {_PP: 35.9, _PN: 66.9, _CP: 58.0, _FF: 70.5},
    "waymo": {_PP: 58.4, _PN: 66.2, _CP: 67.8, _FF: 71.9},
}
# Per attack, in the order above: the drop in AP, then in confidence, in percent.
_DROPS = {
    ("nuscenes", "car", _CP): (-0.1, -0.3, 3.9, 6.2, 65.5, 41.8, 15.1, 2.5, 16.6, 25.7),
    ("nuscenes", "car", _FF): (0.3, -2.0, 7.8, 17.7, 38.9, 59.2, 20.6, 2.5, 17.5, 37.1),
    ("nuscenes", "car", _PN): (0.0, -0.2, 32.2, 4.6, 20.2, 6.4, 24.6, 1.3, 8.0, 12.6),
    ("nuscenes", "car", _PP): (0.0, -0.1, 85.4, 42.2, 10.0, 18.7, 25.9, 5.9, 8.6, 19.3),
    ("nuscenes", "safety", _CP): (0.9, -0.8, 21.9, 9.9, 85.8, 15.5, 31.7, 2.9, 41.9, 7.7),
    ("nuscenes", "safety", _FF): (2.6, -3.4, 31.8, 21.5, 81.5, 62.0, 34.8, 4.8, 30.1, 14.3),
    ("nuscenes", "safety", _PN): (0.4, -0.4, 54.8, 6.4, 38.9, 10.1, 41.1, 1.1, 19.4, 3.7),
    ("nuscenes", "safety", _PP): (1.0, -1.0, 36.5, 9.2, 23.9, 8.4, 17.7, 0.3, 26.1, 4.1),
    ("waymo", "car", _CP): (0.0, 0.0, 0.0, 14.8, 91.0, 25.6, 47.8, 21.3, 82.0, 21.6),
    ("waymo", "car", _FF): (0.2, 0.0, 8.0, 4.5, 88.5, 11.5, 7.8, 0.3, 82.1, 9.7),
    ("waymo", "car", _PN): (1.6, -0.3, 24.0, 6.2, 18.6, 7.3, 2.3, -0.7, 12.8, 5.4),
    ("waymo", "car", _PP): (0.6, -0.2, 57.5, 13.2, 9.4, 7.4, 17.7, -0.5, 7.1, 6.5),
    ("waymo", "safety", _CP): (0.0, -0.1, 25.3, 17.6, 96.3, 28.9, 71.3, 13.8, 81.0, 20.1),
    ("waymo", "safety", _FF): (0.1, -0.2, 19.4, 19.2, 61.1, 12.5, 24.5, 7.6, 56.7, 8.3),
    ("waymo", "safety", _PN): (1.3, -0.3, 24.5, 19.7, 13.8, 24.7, 18.8, 6.1, 11.1, 21.3),
    ("waymo", "safety", _PP): (1.5, -0.2, 45.1, 13.7, 15.8, 18.6, 12.1, 3.2, 12.2, 16.8),
}
# On nuScenes, as the mean of the four models, by score threshold.
ASR_BY_THRESHOLD = {
    "non_end_to_end": (0.481, 0.481, 0.493, 0.512, 0.543),
    "attachment": (0.498, 0.498, 0.511, 0.530, 0.562),
    "perturbation": (0.702, 0.702, 0.711, 0.724, 0.742),
    "detachment": (0.488, 0.488, 0.499, 0.515, 0.541),
}
# On Waymo, in hundredths: for each of those attacks the gap at 0.15, then at 0.20.
_GAPS = {
    _CP: (1, 3, 0, 1, 1, 4, 1, 7),
    _FF: (1, 4, 0, 1, 2, 5, 0, 3),
    _PN: (0, 1, 2, 7, 0, 0, 0, 0),
    _PP: (0, 1, 1, 4, 0, 0, 0, 0),
}

NOT_COMPARABLE = ("lidattack", "non_end_to_end")
NOTE = (
    "Figures in square brackets are the study's. Ours are a corrected re-run, so they may differ. "
    "Cells marked † cannot be compared: the study's LiDAttack raised the detector's confidence, "
    "and its feature attack seems to have been noise alone. The study does not say which frames it "
    "used, how it computed the drop in confidence, or at which level it scored Waymo, and it "
    "trained its own PointPillars, and its own PillarNeSt for Waymo."
)


def architecture(summary: Summary, model: str) -> str | None:
    """Which of the study's detectors this is, if it was run as the study ran it."""
    run = summary["run"]
    name, _, variant = (run["models"][model]["variant"] or "").partition("/")
    as_studied = run["as_studied"] and run["dataset"] in MAP_PERCENT
    return (
        name if as_studied and USUAL_VARIANTS.get(name, {}).get(run["dataset"]) == variant else None
    )


def drops(dataset: str, group: str, name: str, attack: str) -> tuple[float, ...]:
    place = 2 * (*_ATTACKS, attack).index(attack)
    return _DROPS[dataset, group.partition("_")[0], name][place : place + 2]


def gaps(name: str, attack: str) -> tuple[float, ...]:
    place = 2 * (*ASR_BY_THRESHOLD, attack).index(attack)
    return tuple(each / 100 for each in _GAPS[name][place : place + 2])
