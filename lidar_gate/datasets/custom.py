"""A user's own recordings, in mmdet3d's custom layout, as a [dataset] table describes them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from lidar_gate.arrays import Array
from lidar_gate.datasets import text
from lidar_gate.datasets.clouds import SUFFIXES, UNUSED, XYZI, CloudFormat
from lidar_gate.datasets.frame import (
    MAX_BOXES,
    USUAL_SENSOR,
    USUAL_SWEEPS,
    Dataset,
    Frame,
    Sweeps,
    checked_boxes,
    lifted,
)
from lidar_gate.errors import GateError

_Lowered = Annotated[str, AfterValidator(str.lower)]
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def _lowered(value: object) -> str:
    return str(value).lower()


class Description(BaseModel):
    """The [dataset] table."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    columns: tuple[_Lowered, ...] = XYZI
    max_intensity: float = Field(default=1, gt=0)
    box_z: Annotated[Literal["bottom", "centre", "center"], BeforeValidator(_lowered)] = "bottom"
    car: tuple[str, ...] = ("Car",)
    safety_critical: tuple[str, ...] = ("Pedestrian", "Cyclist")
    other_classes: tuple[str, ...] = ()
    sequence_pattern: re.Pattern[str] | None = None
    """Frames whose ids give the same match, or the same first group, form a sequence."""
    sequence_starts: tuple[str, ...] = ()
    """Or: the first frame of each sequence."""
    min_share_with_points: float = Field(default=0.5, ge=0, le=1)
    sensor_m: tuple[float, float, float] = USUAL_SENSOR.origin_m
    beam_spacing_deg: float = Field(default=USUAL_SENSOR.beam_spacing_deg, ge=0.01, le=10)

    @model_validator(mode="after")
    def _fits_together(self) -> "Description":
        named = [name for name in self.columns if name != UNUSED]
        if not {"x", "y", "z"} <= set(named) or len(set(named)) < len(named):
            raise ValueError("columns must name x, y and z, and no column twice")
        if len({name.lower() for name in self.classes}) < max(1, len(self.classes)):
            raise ValueError("there must be a class, and none may be named twice")
        if self.sequence_pattern and self.sequence_starts:
            raise ValueError("give either sequence_pattern or sequence_starts")
        return self

    @property
    def classes(self) -> tuple[str, ...]:
        return self.car + self.safety_critical + self.other_classes


class Custom(Dataset):
    def __init__(self, description: Description, root: Path, split: str) -> None:
        self._description, self._root = description, root
        self._format = CloudFormat(description.columns, description.max_intensity)
        self._files = {
            "points": _by_frame(root / "points", SUFFIXES),
            "labels": _by_frame(root / "labels", [".txt"]),
        }
        listed = text.read_split(
            text.split_file(root, split), self._frame_id, self._files["points"]
        )
        self._frame_ids = sorted(listed, key=_naturally)
        has_sequences = description.sequence_pattern or description.sequence_starts
        self.layout = "points and labels" + (
            "" if has_sequences else ", with no sequences declared"
        )

    def _frame_id(self, _where: str, line: str) -> str:
        """A split may list file names."""
        name = unicodedata.normalize("NFC", line)
        is_file = name not in self._files["points"] and name.lower().endswith((*SUFFIXES, ".txt"))
        return Path(name).stem if is_file else name

    def scenes(self) -> Mapping[str, str]:
        pattern, starts = self._description.sequence_pattern, self._description.sequence_starts
        if unknown := [name for name in starts if name not in self._files["points"]]:
            raise GateError(f"{self._root}: sequence_starts names {unknown[0]}, which has no cloud")
        scenes, ahead, scene = {}, sorted(starts, key=_naturally), ""
        for frame_id in self._frame_ids:
            while ahead and _naturally(ahead[0]) <= _naturally(frame_id):
                scene = ahead.pop(0)
            if pattern and not (match := pattern.search(frame_id)):
                raise GateError(f"{self._root}: sequence_pattern does not match frame {frame_id}")
            if pattern and match:
                scene = match[min(1, pattern.groups)] or ""
            scenes[frame_id] = scene if pattern or starts else frame_id
        return scenes

    def narrow(self, frame_ids: Collection[str]) -> None:
        for folder, files in self._files.items():
            self._files[folder] = {each: files[each] for each in frame_ids if each in files}

    def read(self, frame_id: str, sweeps: Sweeps = USUAL_SWEEPS) -> Frame:
        boxes, labels = self._read_labels(self._file("labels", frame_id, ".txt"))
        cloud, dropped = self._format.read(self._file("points", frame_id, ".bin"))
        return Frame(cloud, boxes, labels, dropped_points=dropped)

    def _file(self, folder: str, frame_id: str, usual_suffix: str) -> Path:
        if frame_id not in self._files[folder]:
            raise GateError(f"{self._root / folder}/{frame_id}{usual_suffix}: no such file")
        first, *others = self._files[folder][frame_id]
        if others:
            raise GateError(f"{first}: frame {frame_id} also has {others[0].name}; keep only one")
        return first

    def _read_labels(self, path: Path) -> tuple[Array, Array]:
        classes = self._description.classes
        label_of = {name.lower(): label for label, name in enumerate(classes)}
        rows, labels = list[Array](), []
        for where, line in text.lines(path):
            words = line.split()
            # A score may stand before the class or after it, and a class may hold spaces.
            name = " ".join(words[7:])
            if name.lower() not in label_of:
                name = " ".join(word for word in words[7:] if not _NUMBER.fullmatch(word))
            if not name:
                raise GateError(f"{where}: not `x y z length width height yaw class`")
            if len(rows) == MAX_BOXES:
                raise GateError(f"{path}: more than the limit of {MAX_BOXES:,} boxes")
            rows.append(text.numbers(where, words[:7]))
            if name.lower() not in label_of:
                raise GateError(
                    f"{where}: the class {name[:40]!r} is not among {', '.join(classes)}; add it "
                    "to car, safety_critical or other_classes in the [dataset] table"
                )
            if abs(rows[-1][6]) > 4 * np.pi:
                raise GateError(f"{where}: a yaw of {rows[-1][6]:g} is not in radians")
            labels.append(label_of[name.lower()])
        boxes = np.array(rows).reshape(-1, 7)
        boxes = lifted(boxes) if self._description.box_z == "bottom" else boxes
        return checked_boxes(path, boxes), np.array(labels, dtype=np.int64)


def _by_frame(folder: Path, suffixes: Collection[str]) -> dict[str, list[Path]]:
    if not folder.is_dir():
        raise GateError(f"{folder}: no such folder, so this is not mmdet3d's custom layout")
    files = defaultdict(list)
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix.lower() in suffixes:
            # macOS stores an accent apart from its letter.
            files[unicodedata.normalize("NFC", path.stem)].append(path)
    return dict(files)


def _naturally(frame_id: str) -> list[str]:
    """Sorts frame 9 before frame 10."""
    return [part.zfill(30) if part.isdecimal() else part for part in re.split(r"(\d+)", frame_id)]
