"""Tells apart variants whose weights have equal shapes, by what a file records about itself."""

import hashlib
import math
import re
from dataclasses import dataclass

from lidar_gate.detectors.checkpoints import Checkpoint
from lidar_gate.detectors.specs import AnchorHeadSpec, BoxConvention, Variant
from lidar_gate.detectors.variants import VARIANTS

_NUMBER = r"-?\d+(?:\.\d*)?"
# mmdet3d ends a published file's name with the start of its SHA-256.
_PUBLISHED = {
    (url[-12:-4], url.rpartition("/")[2]): variant
    for variant in VARIANTS.values()
    if (url := variant.published_at) and url.endswith(".pth")
}


def _boxes_by_direction_offset(config: str) -> BoxConvention | None:
    if offset := re.search(rf"dir_offset=({_NUMBER})", config):
        return "1.x" if float(offset[1]) < 0 else "0.x"
    return None


@dataclass(frozen=True)
class Provenance:
    published_at: str | None
    variant: str | None
    """As `lidar-gate train` records it."""
    voxel_m: float | None
    anchor_sizes_m: tuple[float, ...] | None
    boxes_by_config: BoxConvention | None
    boxes_by_version: BoxConvention | None

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Provenance":
        meta = {key: value for key, value in checkpoint.meta.items() if isinstance(value, str)}
        # Only mmengine calls it `cfg`, and only mmdet3d 1.1 and later use mmengine.
        config = meta.get("cfg") or meta.get("config", "")
        digest = hashlib.sha256(checkpoint.path.read_bytes()).hexdigest()[:8]
        for (hash_start, file_name), known in _PUBLISHED.items():
            # Its own record may mislead: some files with 1.x boxes are older than version 1.0.
            if digest == hash_start or checkpoint.path.name == file_name:
                return cls(known.published_at, None, known.grid.voxel_m[0], None, known.boxes, None)
        # The first voxel size may be a variable that a later config overrode, so take the layer's.
        voxel = re.search(rf"voxel_layer=dict\(.*?voxel_size=[\[(]\s*({_NUMBER})", config, re.S)
        voxel = voxel or re.search(rf"voxel_size\s*=\s*[\[(]\s*({_NUMBER})", config)
        sizes = re.search(r"\bsizes=\[([\d\s.,\[\]]+)", config)
        version = meta.get("mmdet3d_version")
        return cls(
            published_at=None,
            variant=meta.get("variant"),
            voxel_m=float(voxel[1]) if voxel else None,
            anchor_sizes_m=tuple(map(float, re.findall(_NUMBER, sizes[1]))) if sizes else None,
            boxes_by_config="1.x" if "cfg" in meta else _boxes_by_direction_offset(config),
            boxes_by_version=None if not version else "0.x" if version.startswith("0.") else "1.x",
        )

    def objection_to_voxels(self, voxel_m: float) -> str | None:
        if self.voxel_m is None or math.isclose(self.voxel_m, voxel_m, rel_tol=1e-6):
            return None
        return f"it was trained on voxels of {self.voxel_m} m, not {voxel_m} m"

    def boxes(self, variant: Variant) -> BoxConvention | None:
        if variant.from_study_fork and self.boxes_by_version == "0.x":
            return self.boxes_by_config
        return self.boxes_by_config or self.boxes_by_version

    def objection(self, name: str) -> str | None:
        """What the file says against being this variant."""
        variant = VARIANTS[name]
        if self.published_at:
            same = self.published_at == variant.published_at
            return None if same else f"it is the published file {self.published_at}"
        if self.variant is not None and VARIANTS.get(self.variant) != variant:
            return f"it was trained as {self.variant}"
        if objection := self.objection_to_voxels(variant.grid.voxel_m[0]):
            return objection
        if self.boxes(variant) not in (None, variant.boxes):
            return f"it was trained with mmdet3d {self.boxes(variant)} boxes, not {variant.boxes}"
        if self.anchor_sizes_m and isinstance(variant.head, AnchorHeadSpec):
            order = (0, 1, 2) if variant.boxes == "1.x" else (1, 0, 2)
            ours = [round(anchor.size_m[i], 2) for anchor in variant.head.anchors for i in order]
            if ours != [round(size_m, 2) for size_m in self.anchor_sizes_m]:
                return "it was trained with other anchors"
        return None
