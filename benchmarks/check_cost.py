"""What the costly validity checks and the invariants add to a run of 200 frames.

python benchmarks/check_cost.py [any of the gate's options]

It attacks the frames with the most objects without the checks and then with them, and scales up.
"""

from functools import partial

from common import gate_parser, timed

from lidar_gate.cli.settings import resolve_settings
from lidar_gate.runner.attacking import Attacker
from lidar_gate.runner.worker import Worker

FRAMES, PROBED, TIMED = 200, 12, 2
INVARIANT_EXAMPLES = 30


def main() -> None:
    plan = resolve_settings({"frames": FRAMES, **vars(gate_parser(__doc__).parse_args())}).plan
    worker, (model,) = Worker(plan), plan.models
    run = worker.prepare()
    facts, detector = run.models[model], worker.detector(model)
    frames = {name: worker.frame(model, name) for name in facts.probed[:TIMED]}

    def attack(attacker: Attacker) -> None:
        clean = attacker.clean_trials(frames)
        for name in plan.attacks:
            attacker.attack_trials(name, frames, clean)

    plain_s, probed_s = (
        timed(partial(attack, Attacker(plan, detector, facts.draws, probed, facts.span)))[1] / TIMED
        for probed in ((), facts.probed)
    )
    worker.invariant(model, "reordered", seed=0)
    example_s = timed(partial(worker.invariant, model, "reordered", seed=0))[1]
    added_s = PROBED * (probed_s - plain_s), INVARIANT_EXAMPLES * example_s
    checks, invariants = (each / (FRAMES * plain_s) for each in added_s)
    print(f"{model}: the checks add {checks:.1%}, and the invariants {invariants:.1%}")


if __name__ == "__main__":
    main()
