"""Chooses the costly checks for one trial, and gathers their counts."""

from collections.abc import Callable, Mapping
from functools import partial

from torch import Tensor

from lidar_gate.arrays import Array
from lidar_gate.attacks.catalog import ATTACKS
from lidar_gate.attacks.scene import Scene
from lidar_gate.geometry.matching import ScoredBoxes
from lidar_gate.runner import probes, seeds
from lidar_gate.runner.plan import NO_ATTACK
from lidar_gate.runner.probes import Counts
from lidar_gate.runner.searching import Searcher

# An attack that loses this share of a frame's objects need not show that it can.
_PLAINLY_ABLE = 0.4


class Audit:
    def __init__(self, judged: Searcher) -> None:
        self._judged = judged
        self._of_detectors: dict[tuple[object, Searcher, str], Counts] = {}
        """These do not depend on the attack."""

    def counts(
        self,
        attack: str,
        maker: Searcher,
        frame_id: str,
        scene: Scene,
        found: Mapping[str, ScoredBoxes],
        attacked: Tensor,
    ) -> Counts:
        """A search is checked on the detector that it ran on, which may be a surrogate."""
        kind, judged = ATTACKS[attack], self._judged
        reseed = partial(seeds.seed_detector, judged.plan.seed, NO_ATTACK, frame_id)

        def once(probe: Callable[..., Counts], on: Searcher) -> Counts:
            if (probe, on, frame_id) not in self._of_detectors:
                self._of_detectors[probe, on, frame_id] = probe(on.driver, scene, reseed)
            return self._of_detectors[probe, on, frame_id]

        counts = dict(once(probes.repeatable, judged))
        if kind.corruption or maker is not judged:
            counts |= once(probes.reads_cloud, judged)
        if kind.corruption:
            return counts
        if kind.access != "predict":
            counts |= once(probes.direction, maker)
        reseed()
        if kind.access != "predict":
            threshold = judged.plan.matching.score_threshold
            counts |= probes.agreement(maker.driver, scene, attacked, threshold)
        after = found["attacked"] if maker is judged else maker.found([attacked])[0]
        return counts | _against_other_searches(attack, maker, scene, after)


def _against_other_searches(
    attack: str, maker: Searcher, scene: Scene, after: ScoredBoxes
) -> Counts:
    kind, budget = ATTACKS[attack], maker.plan.attacks[attack]
    eligible = maker.matched(scene, scene.clean.on_host())

    def lost_in(cloud: Tensor) -> Array:
        return eligible & ~maker.matched(scene, maker.found([cloud])[0])

    most = lost = eligible & ~maker.matched(scene, after)
    if lost.sum() < _PLAINLY_ABLE * eligible.sum():
        (found,) = maker.driver.predict(
            [maker.attacked_cloud(attack, scene, kind.far_larger(budget))]
        )
        most = eligible & ~maker.matched(scene, found.on_host())
        if most.sum() < _PLAINLY_ABLE * eligible.sum():
            # Some sound detectors see a car in any heap of points. They must at least waver.
            most |= lost_in(probes.objects_far_away(scene)) & probes.odds_halved(scene, found)
    counts = {"large_budget": [int(most.sum()), int(eligible.sum())]}
    if kind.rival and maker.plan.recipe == "standard":
        theirs = lost_in(maker.attacked_cloud(kind.rival, scene, kind.rival_budget(budget)))
        counts["black_box"] = [int(x.sum()) for x in (theirs & ~lost, lost & ~theirs, eligible)]
    return counts
