"""What a `--model` value means, worked out without loading anything."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lidar_gate.detectors.variants import USUAL_VARIANTS, VARIANTS
from lidar_gate.errors import GateError, unknown

DEMO_FOLDER = Path(__file__).parent / "demo"


@dataclass(frozen=True)
class Model:
    name: str
    """As test ids and reports show it."""
    source: str
    """A built-in variant, or MODULE:FACTORY, or FILE.py:FACTORY with an absolute path."""
    checkpoint: Path | None = None
    class_map: Mapping[str, str] = field(default_factory=dict)

    @property
    def has_demo_weights(self) -> bool:
        return self.source in VARIANTS and self.checkpoint == demo_file(self.source, "safetensors")

    @property
    def family(self) -> str:
        """A short name: the architecture, the factory's module, or the model table's own name."""
        where = self.name.rpartition(":")[0]
        return Path(where).name.removesuffix(".py") if where else self.name.partition("/")[0]


def demo_file(variant: str, suffix: str) -> Path:
    return DEMO_FOLDER / f"{variant.partition('/')[0]}.{suffix}"


def resolve_model(source: str, checkpoint: Path | None, dataset: str, folder: Path) -> Model:
    """`folder` is where a factory's relative path starts."""
    if checkpoint is not None and not checkpoint.exists():
        raise GateError(f"{checkpoint}: no such checkpoint")
    where, colon, factory = source.rpartition(":")
    if not colon:
        return _built_in(source.lower(), checkpoint, dataset)
    if not where or not factory.isidentifier():
        raise GateError(f"the model {source!r} is not MODULE:FACTORY or FILE.py:FACTORY")
    if where.endswith(".py"):
        path = folder / Path(where).expanduser()
        if not path.is_file():
            raise GateError(f"{path}: no such file, for the model {source}")
        where = str(path)
    return Model(source, f"{where}:{factory}", checkpoint)


def _built_in(name: str, checkpoint: Path | None, dataset: str) -> Model:
    if name in USUAL_VARIANTS:
        name = f"{name}/{USUAL_VARIANTS[name][dataset]}"
    if name not in VARIANTS:
        forms = ["MODULE:FACTORY", "FILE.py:FACTORY", "the name of a [model.*] table"]
        raise unknown("model", name, [*USUAL_VARIANTS, *VARIANTS, *forms])
    if checkpoint is None:
        architecture, _, variant = name.partition("/")
        if variant != "demo":
            raise GateError(
                f"{name} needs --checkpoint. Its weights are published at "
                f"{VARIANTS[name].published_at} . For the demo's, use --model {architecture}/demo"
            )
        checkpoint = demo_file(name, "safetensors")
    return Model(name, name, checkpoint)
