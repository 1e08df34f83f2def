"""A search that looks at only part of a scene sees what the whole scene would show."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from bench import Bench
from torch.overrides import TorchFunctionMode

from lidar_gate.attacks.objectives import logit, peak_scores, presence
from lidar_gate.attacks.queries import Gradient
from lidar_gate.criteria import metrics
from lidar_gate.detectors.glimpses import spans_to_try, within_reach
from lidar_gate.detectors.nets.network import Network
from lidar_gate.detectors.protocol import predict_moving_of
from lidar_gate.detectors.variants import VARIANTS
from lidar_gate.geometry.iou import centre_gaps_m
from lidar_gate.runner.driver import Driver
from lidar_gate.runner.spans import choose_span


@pytest.mark.parametrize("name", ["pointpillars", "pillarnest", "centerpoint", "focalformer3d"])
def test_the_chosen_windows_give_the_scores_and_gradient_on_another_frame(name):
    bench = Bench(model=[name], frames=3)
    scene = bench.scenes("perturbation")[2]
    loss = partial(presence, scene=scene, objects=scene.targets)
    whole, part = (
        Driver(bench.detector, 1, span=span).ask(
            Gradient(scene.cloud, loss, scene.focus(scene.targets))
        )
        for span in (None, bench.span)
    )
    assert bench.span is not None
    ours, theirs = (logit(peak_scores(x.candidates, scene)[scene.targets]) for x in (part, whole))
    assert (ours - theirs).abs().median() < 0.1
    assert torch.cosine_similarity(part.gradient.flatten(), whole.gradient.flatten(), dim=0) > 0.85


@pytest.mark.parametrize("name", [name for name, each in VARIANTS.items() if not each.is_demo])
def test_every_variant_places_its_glimpsed_boxes_at_the_objects(name):
    torch.manual_seed(0)
    network, grid = Network(VARIANTS[name]).freeze(), VARIANTS[name].grid
    for module in network.modules():
        if getattr(module, "out_channels", 0) in (1, 2) and module.bias is not None:
            module.bias.fill_(1.0)
    boxes = torch.tensor([[12.0, -20, -1, 4, 2, 2, 0], [grid.max_m[0] - 1, 30, -1, 4, 2, 2, 0]])
    cloud = torch.rand(200, 5)
    cloud[:, :3] += boxes[:, :3].repeat(100, 1) - 0.5
    windows = network.windows(boxes, torch.zeros(2).long(), network.window_sides()[0])
    with torch.device("meta"):
        found = network.glimpse(cloud.requires_grad_(), windows)
    assert centre_gaps_m(boxes, found.boxes).amin(dim=1).max() < 5
    assert torch.autograd.grad(found.scores.sum(), cloud)[0][:, :3].any()


def test_a_search_that_its_windows_mislead_goes_on_with_the_whole_scene(monkeypatch):
    bench = Bench(attack=["PB"], frames=2)
    honest, glimpse = (
        metrics.success_ratio(bench.trials("perturbation"), "all").value,
        Network.glimpse,
    )

    def sees_nothing(*args):
        found = glimpse(*args)
        return found._replace(scores=found.scores * 0.01)

    monkeypatch.setattr(Network, "glimpse", sees_nothing)
    assert metrics.success_ratio(bench.trials("perturbation"), "all").value > 0.8 * honest
    assert choose_span(bench.detector, bench.scenes("perturbation"), white_box=True) is None


def test_a_network_whose_methods_were_changed_is_not_bypassed():
    network = Bench(frames=1, glimpses=False).detector.detector
    assert spans_to_try(network)
    network.predict = lambda clouds: "changed"
    assert (spans_to_try(network), predict_moving_of(network)([])) == ([], "changed")


def test_a_declared_reach_is_used_only_if_it_holds():
    bench = Bench(frames=1, glimpses=False)
    network, scenes = bench.detector.detector, bench.scenes("perturbation")
    network.predict, bench.detector.has_windows = network.predict, False
    for reach_m, wanted in ((4.0, 4.0), (-0.7, None)):
        network.reach_m = reach_m
        assert choose_span(bench.detector, scenes, white_box=True) == wanted
    scene = replace(scenes[0], boxes=torch.tensor([[10.0, 0, 0, 4, 2, 2, torch.pi / 2]]))
    x, y = within_reach(scene.cloud, scene.boxes, 1.0)[:, :2].T
    assert (((x - 10).abs() > 2) | (y.abs() > 3)).sum() <= 6, "but for the cloud's extremes"


class HostTraffic(TorchFunctionMode):
    """Counts the calls that on a GPU would copy values to it, or read them back."""

    CALLS = ("new_tensor", "tensor", "as_tensor", "tolist", "item", "cpu", "__bool__", "__int__")

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if (name := getattr(func, "__name__", "")) in self.CALLS:
            self.calls.append(name)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", ["pointpillars", "pillarnest", "centerpoint", "focalformer3d"])
def test_a_further_step_moves_no_values_but_the_focus_and_the_gradients_check(name):
    bench = Bench(model=[name], frames=2, glimpses=False)
    scenes, driver = bench.scenes("perturbation"), Driver(bench.detector, 1, span=64)
    for scene in scenes * 2:
        loss = partial(presence, scene=scene, objects=scene.targets)
        with HostTraffic() as traffic:
            driver.ask(Gradient(scene.cloud, loss, scene.focus(scene.targets)))
    assert traffic.calls == ["tolist", "tolist"]
