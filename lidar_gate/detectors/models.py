"""What a `--model` value means, worked out without loading anything."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lidar_gate.detectors.defences import Defence
from lidar_gate.detectors.downloads import download, is_url
from lidar_gate.detectors.variants import USUAL_VARIANTS, VARIANTS
from lidar_gate.errors import GateError, unknown

DEMO_FOLDER = Path(__file__).parent / "demo"
MMDET3D = "mmdet3d:"


@dataclass(frozen=True)
class Model:
    name: str
    """As test ids and reports show it."""
    source: str
    """A built-in variant, mmdet3d:CONFIG, MODULE:FACTORY or FILE.py:FACTORY. Paths are absolute."""
    checkpoint: Path | None = None
    class_map: Mapping[str, str] = field(default_factory=dict)
    defences: tuple[Defence, ...] = ()
    surrogate: "Model | None" = None

    @property
    def has_demo_weights(self) -> bool:
        return self.source in VARIANTS and self.checkpoint == demo_file(self.source, "safetensors")

    def or_surrogate(self, wanted: bool) -> "Model":
        return (wanted and self.surrogate) or self

    @property
    def family(self) -> str:
        """A short name: the architecture, the factory's module, or the model table's own name."""
        where = self.name.rpartition(":")[0]
        return Path(where).name.removesuffix(".py") if where else self.name.partition("/")[0]


def demo_file(variant: str, suffix: str) -> Path:
    return DEMO_FOLDER / f"{variant.replace('/demo', '')}.{suffix}"


def _existing(folder: Path, written: str, what: str) -> Path:
    path = folder / Path(written).expanduser()
    if not path.exists():
        raise GateError(f"{path}: no such {what}")
    return path


def checkpoint_path(written: str, folder: Path) -> Path:
    return download(written) if is_url(written) else _existing(folder, written, "checkpoint")


def outside_source(written: str, folder: Path) -> str:
    """A config or a factory, with its path made absolute from `folder`."""
    if written.startswith(MMDET3D):
        return f"{MMDET3D}{_existing(folder, written.removeprefix(MMDET3D), 'config')}"
    where, _, factory = written.rpartition(":")
    if not where or not factory.isidentifier():
        raise GateError(f"the model {written!r} is not MODULE:FACTORY or FILE.py:FACTORY")
    return f"{_existing(folder, where, 'file')}:{factory}" if where.endswith(".py") else written


def resolve_model(written: str, checkpoint: Path | None, dataset: str, folder: Path) -> Model:
    if ":" in written:
        return Model(written, outside_source(written, folder), checkpoint)
    name = _variant_name(written.lower(), dataset)
    architecture = name.partition("/")[0]
    if checkpoint is None and not VARIANTS[name].is_demo:
        url = VARIANTS[name].published_at
        where = f"Its weights are at {url} ." if url else "No weights are published for it."
        raise GateError(f"{name} needs --checkpoint. {where} For the demo, use {architecture}/demo")
    return Model(name, name, checkpoint or demo_file(name, "safetensors"))


def _variant_name(name: str, dataset: str) -> str:
    if name in USUAL_VARIANTS:
        if dataset not in USUAL_VARIANTS[name]:
            raise GateError(
                f"{name} has no published variant for {dataset}. Use --model mmdet3d:CONFIG with "
                f"your own --checkpoint, or --model {name}/demo"
            )
        return f"{name}/{USUAL_VARIANTS[name][dataset]}"
    if name not in VARIANTS:
        siblings = [each for each in VARIANTS if each.startswith(f"{name.partition('/')[0]}/")]
        forms = ["mmdet3d:CONFIG", "MODULE:FACTORY", "FILE.py:FACTORY", "a [model.*] table"]
        raise unknown("model", name, siblings or [*USUAL_VARIANTS, *forms])
    return name
