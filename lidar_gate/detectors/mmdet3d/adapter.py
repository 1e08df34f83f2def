"""The detector behind `--model mmdet3d:CONFIG`."""

import importlib.metadata
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from lidar_gate.detectors.checkpoints import read_checkpoint
from lidar_gate.detectors.mmdet3d import repairs
from lidar_gate.detectors.mmdet3d.heads import centred, decoder_for
from lidar_gate.detectors.mmdet3d.pipeline import PointPipeline, without_sweeps
from lidar_gate.detectors.protocol import Detections
from lidar_gate.detectors.provenance import Provenance
from lidar_gate.errors import GateError

_ROUNDING = 2e-3
_PACKAGES = ("mmdet3d", "mmdet", "mmcv", "mmengine")


class MMDet3DDetector:
    """A subclass may override `prepare` for its own transforms, or `candidates` for its head."""

    def __init__(self, config: Path | str, checkpoint: Path | None, device: torch.device) -> None:
        if checkpoint is None:
            raise GateError(f"mmdet3d:{config} needs --checkpoint")
        with _quietly():
            self.model = _build(Path(config), device)
        _load_weights(self.model, Path(checkpoint), Path(config))
        self.config_text: str = self.model.cfg.pretty_text
        self._one_thread = repairs.repair(self.model, device)

        dataset = self.model.cfg.test_dataloader.dataset
        self.classes = _classes(dataset)
        self._pipeline = PointPipeline.of(dataset.pipeline)
        if self._pipeline.unknown and type(self).prepare is MMDet3DDetector.prepare:
            raise GateError(
                f"{config}: the test pipeline's {', '.join(self._pipeline.unknown)} cannot be "
                "followed with a gradient. Subclass MMDet3DDetector, and do it in prepare()"
            )
        dataset.pipeline = without_sweeps(dataset.pipeline)
        self.sweeps, self.point_range_m = self._pipeline.sweeps, self._pipeline.range_m
        self.drops_close_points = self._pipeline.drops_close_points
        self.pads_sweeps = self._pipeline.pads_sweeps

        # With a second stage, the first head's boxes are not the ones that count.
        self._head: Any = None if self._part("roi_head") else self._part("bbox_head")
        self._decoder = decoder_for(self._head)
        self.feature_module = self._part("middle_encoder") if self._decoder else None

    def prepare(self, cloud: Tensor) -> Tensor:
        """The points as the model takes them: the test pipeline's columns and range."""
        return self._pipeline(cloud)

    def predict(self, clouds: Sequence[Tensor]) -> list[Detections]:
        return self._run(clouds, self._final_boxes)

    def predict_moving(self, clouds: Sequence[Tensor]) -> list[Detections]:
        return self._run(clouds, partial(self._final_boxes, columns=9))

    def candidates(self, clouds: Sequence[Tensor]) -> list[Detections]:
        if self._decoder:
            return self._run(clouds, self._boxes_before_nms)
        with repairs.WithoutDetach():
            return self._run(clouds, self._final_boxes)

    def _part(self, name: str) -> Any:
        return getattr(self.model, name, None) or getattr(self.model, f"pts_{name}", None)

    def _run(
        self, clouds: Sequence[Tensor], decode: Callable[[list[Tensor]], list[Detections]]
    ) -> list[Detections]:
        if self._one_thread:
            # For good: the backward pass, which comes later, needs it too.
            torch.set_num_threads(1)
        prepared = [self.prepare(cloud) for cloud in clouds]
        # mmdet3d takes the batch size from the last voxel, so it cannot be given an empty cloud.
        filled = [points for points in prepared if len(points)]
        with _quietly():
            found = iter(decode(filled) if filled else [])
        return [
            next(found) if len(p) else Detections(p.new_zeros(0, 7), p[:, 0], p[:, 0].long())
            for p in prepared
        ]

    def _final_boxes(self, prepared: list[Tensor], columns: int = 7) -> list[Detections]:
        from mmdet3d.structures import Det3DDataSample, get_box_type

        inputs: dict[str, Any] = {"points": prepared}
        if self.model.data_preprocessor.voxel:
            inputs["voxels"] = repairs.voxelise(self.model.data_preprocessor, prepared)
        meta = dict(zip(("box_type_3d", "box_mode_3d"), get_box_type("LiDAR"), strict=True))
        samples = self.model.predict(inputs, [Det3DDataSample(metainfo=meta) for _ in prepared])
        return [_detections(sample, columns) for sample in samples]

    def _boxes_before_nms(self, prepared: list[Tensor]) -> list[Detections]:
        assert self._decoder is not None
        caught = []

        def catch(_head: nn.Module, _inputs: object, outputs: object) -> None:
            caught.append(outputs)
            raise _HeadReached

        with self._head.register_forward_hook(catch), suppress(_HeadReached):
            self._final_boxes(prepared)
        return self._decoder(self._head, *caught)

    @torch.no_grad()
    def self_check(self, cloud: Tensor) -> None:
        """mmdet3d's own pipeline and voxeliser must give our boxes. The gate calls this first."""
        from mmdet3d.apis import inference_detector

        cloud = cloud.clone()
        if self.sweeps:
            cloud[:, 4:5] = 0  # As mmdet3d does to a key frame.
        ours = self.predict([cloud])[0].on_host()
        stored = nn.functional.pad(cloud, (0, self._pipeline.file_columns - cloud.shape[1]))
        with TemporaryDirectory() as folder, _quietly():
            stored.cpu().numpy().tofile(f"{folder}/cloud.bin")
            stock = _detections(inference_detector(self.model, f"{folder}/cloud.bin")[0]).on_host()
        if not ours.equals_within(_ROUNDING, stock):
            raise GateError(
                f"the adapter's {len(ours.scores)} boxes differ from the {len(stock.scores)} of "
                "mmdet3d's own inference on the same frame, so its results cannot be trusted"
            )


class _HeadReached(BaseException):
    """Leaves the forward pass before mmdet3d's own decoding, which is slow and detaches."""


@contextmanager
def _quietly() -> Iterator[None]:
    """mmdet3d warns at every call, of things that are not the user's to mend."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="mm|numba|pkg_resources|spconv|torch")
        yield


def _detections(sample: Any, columns: int = 7) -> Detections:
    found = sample.pred_instances_3d
    return Detections(
        centred(found.bboxes_3d.tensor, columns), found.scores_3d, found.labels_3d.long()
    )


def _build(config: Path, device: torch.device) -> Any:
    try:
        from mmdet3d.apis import init_model
    # mmdet3d asserts on the versions of its companions.
    except (ImportError, AssertionError) as error:
        versions = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
        found = (f"{name} {versions.get(name, 'missing')}" for name in _PACKAGES)
        raise GateError(
            f"mmdet3d cannot be imported ({error}). Found {', '.join(found)}; needed are mmdet3d "
            "1.4, mmdet 3.0 to 3.3, and mmcv 2.0 or 2.1 with its compiled ops"
        ) from None
    # As with mmdet3d's own tools, custom_imports are found from the current folder.
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    return init_model(str(config), device=str(device)).requires_grad_(False)


def _load_weights(model: nn.Module, path: Path, config: Path) -> None:
    checkpoint, state = read_checkpoint(path), model.state_dict()
    weights, misfit = checkpoint.fitted({key: tuple(value.shape) for key, value in state.items()})
    if misfit:
        raise GateError(f"{path} does not fit {config}. {misfit}")
    recorded = Provenance.of(checkpoint)
    if recorded.boxes_by_config == "0.x":
        raise GateError(f"{path} has mmdet3d 0.x boxes, which 1.4 would turn and swap")
    voxel_layer = getattr(model.data_preprocessor, "voxel_layer", None)
    if voxel_layer and (objection := recorded.objection_to_voxels(voxel_layer.voxel_size[0])):
        raise GateError(f"{path} does not fit {config}: {objection}")
    # Not load_state_dict, in which mmdet3d would permute the sparse kernels once more.
    for key, value in weights.items():
        state[key].copy_(value)


def _classes(dataset: Any) -> tuple[str, ...]:
    from mmdet3d.registry import DATASETS

    own = dataset.get("metainfo", {}).get("classes")
    return tuple(own or DATASETS.get(dataset.type).METAINFO["classes"])
