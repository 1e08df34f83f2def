"""A shard's file: its trials, and all that a verdict needs to know of the run."""

import shutil
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from lidar_gate.datasets.frame import USUAL_SWEEPS, Dataset, Frame, Sweeps, sums_agree
from lidar_gate.detectors.models import Model, demo_file
from lidar_gate.errors import GateError, named
from lidar_gate.files import replacing
from lidar_gate.runner.digests import own_code
from lidar_gate.runner.plan import Plan, Shard
from lidar_gate.runner.run import ModelFacts, Run

FORMAT = 1
_MANIFEST = "manifest.json"
_PATTERN = "shard-*-of-*.zip"
# What the run learnt before its work began. It is the same in every shard.
_LEARNT = (
    *("models", "device_type", "batch_size", "dropped_points"),
    *("frame_sums", "inner_to_outer", "example", "started"),
)


class Manifest(BaseModel):
    format: int = FORMAT
    shard: Shard
    code: str
    options: dict[str, Any]
    """Those that a merge takes over."""
    selection: dict[str, str]
    """pytest's -k and -m."""
    settings: dict[str, Any]
    sources: dict[str, tuple[str, bool]]
    """By model: its source, and whether it has a demo's weights."""
    replay_options: dict[str, list[str]]
    frames: dict[str, str] = Field(min_length=1)
    split_frames: int
    models: dict[str, ModelFacts]
    device_type: str
    batch_size: int = Field(gt=0)
    dropped_points: int
    frame_sums: dict[str, tuple[float, float, float]]
    inner_to_outer: dict[str, list[float | None]]
    example: dict[str, Any] | None
    started: str

    def what_must_agree(self) -> dict[str, Any]:
        return {
            "the number of shards": self.shard.of,
            "the version of lidar-gate": self.code,
            **self.options,
            **self.settings,
            "the selected tests": self.selection,
            "the frames": list(self.frames.items()),
            "the models": list(self.sources),
            **{f"the weights or code of {n}": f.fingerprints for n, f in self.models.items()},
            "the kind of device": self.device_type,
        }


def settings_of(plan: Plan) -> dict[str, Any]:
    budgets = {f"the budget of {name}": repr(budget) for name, budget in plan.attacks.items()}
    kind = plan.dataset_kind
    return {
        **budgets,
        "[criteria]": repr(plan.matching),
        "[dataset]": repr((kind.classes, kind.sensor)),
    }


def write_shard(
    path: Path,
    run: Run,
    options: dict[str, Any],
    selection: dict[str, str],
    replay_options: dict[str, list[str]],
) -> int:
    """Gives the number of trials. If one is missing, the error says why, and nothing is written."""
    plan, trials = run.plan, run.board.all_trial_files()
    assert plan.shard is not None
    manifest = Manifest(
        shard=plan.shard,
        code=own_code(),
        options=options,
        selection=selection,
        settings=settings_of(plan),
        sources={name: (m.source, m.has_demo_weights) for name, m in plan.models.items()},
        replay_options=replay_options,
        frames=dict(plan.frames),
        split_frames=plan.split_frames,
        **{name: getattr(run, name) for name in _LEARNT},
    )
    with replacing(path) as partial, zipfile.ZipFile(partial, "w", strict_timestamps=False) as file:
        file.writestr(_MANIFEST, manifest.model_dump_json())
        for batch, files in trials.items():
            for number, each in enumerate(files):
                file.write(each, f"{batch}-{number}.npz")
        for each in run.board.folder.glob("*.invariant"):
            file.write(each, each.name)
    return sum(map(len, trials.values()))


class _NoFrames(Dataset):
    def scenes(self) -> dict[str, str]:
        return {}

    def read(self, frame_id: str, sweeps: Sweeps = USUAL_SWEEPS) -> Frame:
        raise GateError("a merge has the shards' trials, but no dataset")


@dataclass(frozen=True)
class Shards:
    """All the shards of one run."""

    paths: Sequence[Path]
    first: Manifest
    reader: Dataset = _NoFrames()  # noqa: RUF009

    @classmethod
    def find(cls, places: Iterable[Path]) -> "Shards":
        manifests = {path: _read(path) for place in places for path in _files_in(place)}
        (first_path, first), by_number = next(iter(manifests.items())), dict[int, Path]()
        for path, manifest in manifests.items():
            refuse_difference(first.what_must_agree(), manifest.what_must_agree(), first_path, path)
            for frame_id, sums in first.frame_sums.items():
                if not sums_agree(sums, manifest.frame_sums.get(frame_id, (0, 0, 0))).all():
                    raise GateError(
                        f"{first_path} and {path} differ in the data of frame {frame_id}"
                    )
            if (other := by_number.setdefault(manifest.shard.number, path)) != path:
                raise GateError(f"{other} and {path} are both shard {manifest.shard}")
        for number in range(1, first.shard.of + 1):
            if number not in by_number:
                raise GateError(f"shard {number}/{first.shard.of} is missing, or did not finish")
        return cls([by_number[n] for n in sorted(by_number)], manifests[by_number[1]])

    @property
    def models(self) -> dict[str, Model]:
        return {
            name: Model(name, source, demo_file(source, "safetensors") if is_demo else None)
            for name, (source, is_demo) in self.first.sources.items()
        }

    def run(self, plan: Plan) -> Run:
        return Run(plan, **{name: getattr(self.first, name) for name in _LEARNT})

    def unpack(self, run: Run) -> None:
        """Puts the shards' trials on the run's board, as if its own workers had made them."""
        folder = run.board.folder
        folder.mkdir(parents=True)
        try:
            for path in self.paths:
                with named(path, "not a whole shard"), zipfile.ZipFile(path) as file:
                    file.extractall(folder, [n for n in file.namelist() if _is_plain(n)])
        except GateError:
            shutil.rmtree(folder)
            raise
        every = {(model, attack): () for model in run.models for attack in run.plan.attacks}
        for batch in run.batches(every, 0, 1):
            files = [folder / f"{batch.name}-{n}.npz" for n in range(len(batch.frame_ids))]
            if files[0].exists():
                run.board.record(batch.name, files)


def refuse_difference(ours: dict[str, Any], theirs: dict[str, Any], *names: object) -> None:
    for key in {**ours, **theirs}:
        if ours.get(key) != theirs.get(key):
            raise GateError(f"{' and '.join(map(str, names))} differ in {key}")


def _is_plain(name: str) -> bool:
    return name.endswith((".npz", ".invariant")) and Path(name).name == name


def _files_in(place: Path) -> list[Path]:
    files = [*place.glob(_PATTERN), *place.glob(f"*/{_PATTERN}")] if place.is_dir() else [place]
    if not files or not place.exists():
        raise GateError(f"{place}: no shard is there")
    return sorted(file.resolve() for file in files)


def _read(path: Path) -> Manifest:
    with named(path, "not a whole shard"), zipfile.ZipFile(path) as file:
        # Shards are not compressed, so none can unpack to more than it is.
        if sum(each.file_size for each in file.infolist()) > path.stat().st_size:
            raise GateError(f"{path}: it has been packed anew; give the file that the run wrote")
        manifest = Manifest.model_validate_json(file.read(_MANIFEST))
        if manifest.format != FORMAT:
            raise GateError(f"{path}: in format {manifest.format}, but this version reads {FORMAT}")
        return manifest
