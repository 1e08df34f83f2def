"""Weather and sensor faults: attacks that ask the detector nothing."""

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.corruptions import faults, weather
from lidar_gate.attacks.corruptions.rays import Rays
from lidar_gate.attacks.edits import Edit
from lidar_gate.attacks.queries import Search
from lidar_gate.attacks.scene import Scene


def search(name: str, scene: Scene, budget: Budget) -> Search[Edit]:
    """Each corruption is a function of the rays and its one budget key."""
    yield from ()
    return (vars(weather) | vars(faults))[name](Rays(scene), **budget.bounds)
