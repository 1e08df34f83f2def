"""The native networks and the adapter against stock mmdet3d. `make test-mmdet3d` runs these."""

from pathlib import Path

import numpy as np
import pytest
import torch
from command import gate
from shared_data import KITTI, NUSCENES, REFERENCE, needs
from test_reference_outputs import reference_cloud, reference_weights

from lidar_gate import GateError, load_detector
from lidar_gate.datasets.simulated.dataset import Simulated
from lidar_gate.detectors.checkpoints import read_checkpoint
from lidar_gate.detectors.mmdet3d import MMDet3DDetector
from lidar_gate.detectors.models import demo_file
from lidar_gate.detectors.variants import VARIANTS

mmdet3d = pytest.importorskip("mmdet3d", reason="needs the environment of `make test-mmdet3d`")
pytestmark = pytest.mark.filterwarnings("ignore")

CONFIGS = Path(mmdet3d.__file__).parent / ".mim" / "configs"
KITTI_CONFIG = "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py"
CENTRE_CONFIG = "centerpoint/centerpoint_{}_second_secfpn_{}8xb4-cyclic-20e_nus-3d.py"
CPU = torch.device("cpu")


def simulated(columns=4):
    cloud = torch.from_numpy(Simulated(None, "val").read("val-00000").cloud)
    return torch.nn.functional.pad(cloud, (0, columns - 4))


def calibrated_weights(config, cloud):
    """Random weights under which activations keep their scale, and scores are high but distinct."""
    from mmdet3d.apis import init_model

    torch.manual_seed(0)
    model = init_model(str(config), device="cpu")
    torch.save(model.state_dict(), "weights.pth")
    detector = MMDet3DDetector(config, Path("weights.pth"), CPU)
    for module in detector.model.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.train().momentum = 1.0
            module.weight.fill_(0.5)
            module.bias.normal_(0, 0.1)
    for name, value in detector.model.named_parameters():
        if name.endswith(("conv_cls.bias", "heatmap.1.bias")):
            value.fill_(-3.0)
    with torch.no_grad():
        detector.candidates([cloud])
    torch.save(detector.model.state_dict(), "weights.pth")
    return "weights.pth"


def assert_same_boxes(ours, theirs):
    ours, theirs = ours.on_host(), theirs.on_host()
    assert len(theirs.scores) > 5
    # Ties at a cut-off may fall either way under random weights.
    gaps = np.abs(ours.boxes[:, None] - theirs.boxes)
    gaps[..., 6] = np.abs((gaps[..., 6] + np.pi) % (2 * np.pi) - np.pi)
    alike = (gaps <= 3e-3 * np.maximum(1, np.abs(theirs.boxes))).all(axis=2)
    alike &= ours.labels[:, None] == theirs.labels
    alike &= np.abs(ours.scores[:, None] - theirs.scores) < 3e-4
    assert alike.any(axis=0).all()
    assert alike.any(axis=1).all()


def gradient_of(detector, cloud):
    cloud = cloud.clone().requires_grad_()
    found = detector.candidates([cloud])[0].best_first().where(slice(20))
    return torch.autograd.grad(found.scores.sum() + 0.01 * found.boxes[:, :6].sum(), cloud)[0]


@needs(REFERENCE, KITTI, NUSCENES)
@pytest.mark.parametrize(
    ("variant", "config"),
    [
        ("pointpillars/kitti-3class", KITTI_CONFIG),
        (
            "pointpillars/nuscenes-secfpn",
            "pointpillars/pointpillars_hv_secfpn_sbn-all_8xb4-2x_nus-3d.py",
        ),
        ("pointpillars/nuscenes-fpn", "pointpillars/pointpillars_hv_fpn_sbn-all_8xb4-2x_nus-3d.py"),
        (
            "pointpillars/waymo",
            "pointpillars/pointpillars_hv_secfpn_sbn-all_16xb2-2x_waymo-3d-3class.py",
        ),
        ("centerpoint/nuscenes-pillar02", CENTRE_CONFIG.format("pillar02", "head-circlenms_")),
        ("centerpoint/nuscenes-voxel01-rotated-nms", CENTRE_CONFIG.format("voxel01", "")),
        ("centerpoint/nuscenes-voxel0075", CENTRE_CONFIG.format("voxel0075", "head-circlenms_")),
    ],
)
def test_native_networks_match_stock_in_boxes_and_gradients(variant, config):
    folder = variant.replace("/", "-").removesuffix("-rotated-nms")
    cloud = reference_cloud(folder)
    if (REFERENCE / folder).exists():
        torch.save(reference_weights(folder), "weights.pth")
    else:
        calibrated_weights(CONFIGS / config, cloud)
    stock = load_detector(f"mmdet3d:{CONFIGS / config}", "weights.pth")
    native = load_detector(variant, "weights.pth")
    for fact in ("classes", "sweeps", "drops_close_points", "pads_sweeps"):
        assert getattr(stock, fact) == getattr(native, fact), fact

    stock.self_check(cloud)
    with torch.no_grad():
        assert_same_boxes(native.predict([cloud])[0], stock.predict([cloud])[0])
        ours, theirs = (each.predict_moving([cloud])[0].on_host() for each in (native, stock))
    assert ours.boxes.shape[1] == theirs.boxes.shape[1] == (9 if "nuscenes" in variant else 7)
    # By velocity too: a centre alone may be shared by two anchors.
    columns = [0, 1, *range(7, ours.boxes.shape[1])]
    gaps = np.abs(ours.boxes[:, None, columns] - theirs.boxes[:, columns]).max(axis=2)
    assert np.median(gaps.min(axis=1)) < 3e-3
    ours, theirs = gradient_of(native, cloud), gradient_of(stock, cloud)
    assert theirs[:, :3].any()
    assert (ours - theirs).norm() < 0.01 * theirs.norm()


def demo_config(extra=""):
    """pointpillars/demo as a user's own mmdet3d config, with a module of its own."""
    grid = VARIANTS["pointpillars/demo"].grid
    box, voxel = [*grid.min_m, *grid.max_m], list(grid.voxel_m)
    Path("my_project.py").write_text(
        "from mmdet3d.models import SECOND\n"
        "from mmdet3d.registry import MODELS\n"
        "MODELS.register_module('MyBackbone', force=True, module=SECOND)\n"
    )
    Path("mine.py").write_text(
        f"""
_base_ = '{CONFIGS / KITTI_CONFIG}'
custom_imports = dict(imports=['my_project'])
model = dict(
    data_preprocessor=dict(voxel_layer=dict(point_cloud_range={box}, voxel_size={voxel})),
    voxel_encoder=dict(in_channels=3, feat_channels=[32],
        point_cloud_range={box}, voxel_size={voxel}),
    middle_encoder=dict(in_channels=32, output_shape={list(grid.shape_zyx[1:])}),
    backbone=dict(type='MyBackbone', in_channels=32,
        layer_nums=[2, 2, 1], out_channels=[32, 64, 64]),
    neck=dict(in_channels=[32, 64, 64], out_channels=[32, 32, 32]),
    bbox_head=dict(in_channels=96, feat_channels=96, anchor_generator=dict(
        ranges=[[{box[0]}, {box[1]}, z, {box[3]}, {box[4]}, z] for z in (-1.78, -1.7, -1.7)],
        sizes=[[3.9, 1.6, 1.56], [0.8, 0.6, 1.73], [1.76, 0.6, 1.73]])),
    test_cfg=dict(nms_pre=500, score_thr=0.05, max_num=100))
pipeline = [
    dict(type='LoadPointsFromFile', coord_type='LIDAR', load_dim=4, use_dim=3),
    dict(type='PointsRangeFilter', point_cloud_range={box}),
    dict(type='Pack3DDetInputs', keys=['points'])]
test_dataloader = dict(dataset=dict(
    pipeline=pipeline, metainfo=dict(classes=['Car', 'Pedestrian', 'Cyclist'])))
{extra}
"""
    )
    return "mmdet3d:mine.py"


DEMO_WEIGHTS = demo_file("pointpillars/demo", "safetensors")


def test_the_gate_runs_through_the_adapter_and_finds_what_it_does_natively():
    from mmengine.logging import MessageHub
    from mmengine.runner import save_checkpoint

    hub = MessageHub.get_instance("training")
    hub.update_scalar("loss", 1.0)
    weights = dict(read_checkpoint(DEMO_WEIGHTS).weights)
    save_checkpoint({"state_dict": weights, "message_hub": hub.state_dict()}, "epoch_20.pth")

    options = "--preset", "smoke", "--frames", 4
    native = gate(*options).rows(metric="asr", slice="all")
    outcome = gate("--model", demo_config(), "--checkpoint", "epoch_20.pth", *options, "-n", 2)
    assert outcome.verdicts(criterion="validity") == {"passed"}, outcome.output
    assert "inconclusive" not in outcome.verdicts()
    for ours, theirs in zip(outcome.rows(metric="asr", slice="all"), native, strict=True):
        assert ours["count"] == theirs["count"]
        assert ours["value"] == pytest.approx(theirs["value"], abs=0.15)


def test_batches_may_hold_empty_clouds():
    detector = load_detector(demo_config(), DEMO_WEIGHTS)
    empty, found, far = detector.predict([simulated()[:0], simulated(), simulated() + 500])
    assert (len(empty.scores), len(far.scores)) == (0, 0)
    assert_same_boxes(found, load_detector("pointpillars").predict([simulated()])[0])


@pytest.mark.parametrize(
    "config",
    [
        "pointpillars_dv_secfpn_8xb6-160e_kitti-3d-car",
        "second_dv_secfpn_8xb2-cosine-80e_kitti-3d-3class",
    ],
)
def test_dynamic_voxelisation_passes_the_true_gradient(config):
    config, cloud = CONFIGS / "dynamic_voxelization" / f"{config}.py", simulated()[::4]
    detector = load_detector(f"mmdet3d:{config}", calibrated_weights(config, cloud))
    detector.self_check(cloud)
    cloud.requires_grad_()
    (gradient,) = torch.autograd.grad(detector.candidates([cloud])[0].scores[:20].sum(), cloud)
    assert gradient[:, :3].any()
    # Along intensity, where no point changes its voxel.
    step = gradient * torch.tensor([0, 0, 0, 1])
    step *= 2e-3 / step.abs().max()
    with torch.no_grad():
        higher, lower = (
            f.scores[:20].sum() for f in detector.candidates([cloud + step, cloud - step])
        )
    assert float(higher - lower) == pytest.approx(2 * float((gradient * step).sum()), rel=0.15)


def test_an_unknown_head_offers_its_final_boxes():
    model = demo_config(
        "model['bbox_head']['type'] = 'MyHead'\ncustom_imports['imports'] += ['my_head']"
    )
    Path("my_head.py").write_text(
        "from mmdet3d.models import Anchor3DHead\n"
        "from mmdet3d.registry import MODELS\n"
        "@MODELS.register_module()\n"
        "class MyHead(Anchor3DHead):\n"
        "    def predict_by_feat(self, *args, **kwargs):\n"
        "        return super().predict_by_feat(*args, **kwargs)\n"
    )
    detector = load_detector(model, DEMO_WEIGHTS)
    assert detector.feature_module is None
    assert_same_boxes(detector.candidates([simulated()])[0], detector.predict([simulated()])[0])
    assert gradient_of(detector, simulated())[:, :3].any()


def test_a_transform_that_cannot_be_followed_needs_a_subclass_which_is_checked():
    model = demo_config("pipeline.insert(1, dict(type='PointShuffle'))")
    with pytest.raises(GateError, match="PointShuffle cannot be followed"):
        load_detector(model, DEMO_WEIGHTS)

    class Shifted(MMDet3DDetector):
        def prepare(self, cloud):
            return super().prepare(cloud) + 0.05

    with pytest.raises(GateError, match="differ from"):
        Shifted("mine.py", DEMO_WEIGHTS, CPU).self_check(simulated())


def test_a_checkpoint_of_another_config_is_refused():
    from mmengine import Config

    with pytest.raises(GateError, match="of another shape"):
        load_detector(f"mmdet3d:{CONFIGS / KITTI_CONFIG}", DEMO_WEIGHTS)
    trained_with = Config.fromfile(CONFIGS / CENTRE_CONFIG.format("voxel0075", "")).pretty_text
    config = CONFIGS / CENTRE_CONFIG.format("voxel01", "")
    weights = mmdet3d.apis.init_model(str(config), device="cpu").state_dict()
    torch.save({"state_dict": weights, "meta": {"cfg": trained_with}}, "weights.pth")
    for model in (f"mmdet3d:{config}", "centerpoint/nuscenes-voxel01"):
        with pytest.raises(GateError, match=r"trained on voxels of 0\.075 m, not 0\.1 m"):
            load_detector(model, "weights.pth")
