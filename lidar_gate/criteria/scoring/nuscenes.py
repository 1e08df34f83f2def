"""nuScenes' own filters, its errors of true positives, and NDS."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lidar_gate.arrays import Array
from lidar_gate.criteria import box_errors
from lidar_gate.criteria.scoring import centre_distance
from lidar_gate.criteria.scoring.centre_distance import MATCH_RADII_M, RECALLS
from lidar_gate.criteria.scoring.scorer import Figures, Named, class_means
from lidar_gate.criteria.stack import Stack

_ERROR_RADIUS_M = 2.0
_ERRORS = ("ATE", "ASE", "AOE", "AVE", "AAE")
_ERRORS_OF = {"traffic_cone": _ERRORS[:2], "barrier": _ERRORS[:3]}
_CYCLES = ("bicycle", "motorcycle")
# Detectors give no attributes. Published scores rest on this guess by speed, which is mmdet3d's.
_MOVING_MPS = 0.2
_STILL_AND_MOVING = {
    "pedestrian": ("pedestrian.standing", "pedestrian.moving"),
    "bus": ("vehicle.stopped", "vehicle.moving"),
    **dict.fromkeys(_CYCLES, ("cycle.without_rider", "cycle.with_rider")),
}


class Scorer(centre_distance.Scorer):
    def scored(self, stack: Stack, label: int, name: str) -> Stack:
        """The evaluator measures level with the map, about the vehicle."""
        own = stack.where(stack.labels == label)
        poses = np.array([trial.extras["level_from_lidar"] for trial in self.trials])[own.frame]
        boxes = own.boxes.astype(float)
        boxes[:, :3] = np.einsum("nij,nj->ni", poses[:, :, :3], boxes[:, :3]) + poses[:, :, 3]
        own = super().scored(replace(own, boxes=boxes), label, name)
        return own.where(~self._in_bike_rack(own)) if name in _CYCLES else own

    def _in_bike_rack(self, cycles: Stack) -> Array:
        racks = Stack.of_boxes([trial.extras["level_bike_racks"] for trial in self.trials])
        cycle, rack, _ = cycles.pairs_with(racks, racks.reach_m, same_class=False)
        x, y, z = (cycles.boxes[cycle, :3] - racks.boxes[rack, :3]).T
        cos, sin = np.cos(racks.boxes[rack, 6]), np.sin(racks.boxes[rack, 6])
        local_m = np.column_stack([cos * x + sin * y, cos * y - sin * x, z])
        inside = (np.abs(local_m) <= racks.boxes[rack, 3:6] / 2).all(axis=1)
        return np.isin(np.arange(len(cycles)), cycle[inside])

    def has_returns(self, truth: Stack) -> Array:
        return truth.column([trial.extras["has_returns"] for trial in self.trials])

    def figures(self, classes: Mapping[int, str]) -> Figures:
        present = super().figures(classes)["classes"]
        every = {
            name: present.get(name, {"AP": 0.0}) | self._errors(label, name)
            for label, name in classes.items()
        }
        overall = class_means(every.values())
        merits = [1 - min(1.0, overall.get(f"m{error}", 1.0)) for error in _ERRORS]
        overall["NDS"] = (5 * overall["mAP"] + sum(merits)) / 10
        notes = []
        if absent := [name for name in every if name not in present]:
            notes.append(f"With no objects here, these count as AP 0: {', '.join(absent)}.")
        if any(trial.velocities_mps is None for trial in self.trials):
            notes.append("The detector gives no velocities, so AVE, AAE and NDS take them as zero.")
        if not self._has_attributes:
            notes.append("Infos hold no attributes, so AAE is 1 and NDS is up to 0.1 too low.")
        return {"overall": overall, "classes": {n: every[n] for n in present}, "notes": notes}

    @property
    def _has_attributes(self) -> bool:
        return all("attributes" in trial.extras for trial in self.trials)

    def _errors(self, label: int, name: str) -> Named:
        truth, found, objects = self.matched(label, name)
        taken = objects[MATCH_RADII_M.index(_ERROR_RADIUS_M)]
        hit, wanted = taken >= 0, _ERRORS_OF.get(name, _ERRORS)
        if not hit.any():
            return dict.fromkeys(wanted, 1.0)
        scores = np.interp(RECALLS, hit.cumsum() / len(truth), found.scores, right=0)
        truth, found = truth.where(taken[hit]), found.where(hit)
        errors = self._pair_errors(truth, found, name)
        return {each: _average(errors[each], found.scores, scores[scores > 0]) for each in wanted}

    def _pair_errors(self, truth: Stack, found: Stack, name: str) -> dict[str, Array]:
        yaw_rad = box_errors.yaw_rad(truth.boxes, found.boxes)
        given = [
            np.zeros((len(t.found[self.view].scores), 2))
            if t.velocities_mps is None
            else t.velocities_mps
            for t in self.trials
        ]
        found_mps = found.column(given)
        true_mps = truth.column([trial.extras["velocities_mps"] for trial in self.trials])
        wrong = np.full(len(truth), np.nan)
        if self._has_attributes:
            still, moving = _STILL_AND_MOVING.get(name, ("vehicle.parked", "vehicle.moving"))
            guessed = np.where(np.hypot(*found_mps.T) > _MOVING_MPS, moving, still)
            labelled = truth.column([trial.extras["attributes"] for trial in self.trials])
            wrong = np.where(labelled == "", np.nan, labelled != guessed)
        return {
            "ATE": box_errors.translation_m(truth.boxes, found.boxes),
            "ASE": box_errors.scale(truth.boxes, found.boxes),
            # A barrier has no front.
            "AOE": np.minimum(yaw_rad, np.pi - yaw_rad) if name == "barrier" else yaw_rad,
            "AVE": np.linalg.norm(found_mps - true_mps, axis=1),
            "AAE": wrong,
        }


def _average(errors: Array, scores: Array, at_scores: Array) -> float:
    """The running mean of the errors by falling score, averaged over some scores."""
    known = ~np.isnan(errors)
    if not (known.any() and len(at_scores)):
        return 1.0
    means = np.nancumsum(errors) / np.maximum(known.cumsum(), 1)
    return float(np.interp(at_scores, scores[::-1], means[::-1]).mean())
