"""robustness.toml: its shape, and errors that say where it is wrong."""

import difflib
import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import tomli
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from lidar_gate.attacks.budget import Budget
from lidar_gate.attacks.catalog import Preset
from lidar_gate.criteria.catalog import CriteriaSettings
from lidar_gate.criteria.limits import Rule
from lidar_gate.criteria.regression import RegressionSettings
from lidar_gate.datasets.custom import Description
from lidar_gate.detectors.defences import Defence
from lidar_gate.errors import GateError
from lidar_gate.files import read_text
from lidar_gate.runner.plan import Shard


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _split_at_commas(value: Any) -> Any:
    words = _listed(value)
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        return value
    return [name.strip() for word in words for name in word.split(",") if name.strip()]


def _frame_count(value: Any) -> Any:
    if _lowered(value) == "all":
        return "all"
    if not str(value).isdecimal() or int(value) < 1:
        raise ValueError("it should be a whole number above 0, or all")
    return int(value)


def _shard(value: Any) -> Any:
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", str(value))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError("it should be I/N, with I from 1 to N")
    return Shard(int(match[1]), int(match[2]))


def _with_lifted_bounds(tables: Any) -> Any:
    """TOML has no null, so `false` takes a preset's bound per object away."""
    for table in tables.values() if isinstance(tables, dict) else ():
        for key in ("max_share", "points_per_object") if isinstance(table, dict) else ():
            if table.get(key) is False:
                if "max_points" not in table:
                    raise ValueError(f"{key} = false needs max_points in its place")
                table[key] = None
    return tables


def _defences(names: list[str]) -> list[str]:
    try:
        return [str(Defence.parse(name)) for name in names]
    except GateError as error:
        raise ValueError(str(error)) from None


_Names = Annotated[list[str], BeforeValidator(_split_at_commas)]
_Defences = Annotated[_Names, AfterValidator(_defences)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class RunOptions(_Table):
    """From the command line, or else the [run] table."""

    model: Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)] = ["pointpillars"]
    checkpoint: str | None = None
    defence: _Defences = []
    surrogate: str | None = None
    surrogate_checkpoint: str | None = None
    ignore_classes: _Names = []
    dataset: Annotated[str, BeforeValidator(_lowered)] = "simulated"
    data_root: Path | None = None
    split: str = "val"
    frames: Annotated[int | Literal["all"] | None, BeforeValidator(_frame_count)] = None
    attack: _Names = []
    preset: Annotated[Preset, BeforeValidator(_lowered)] = "standard"
    baseline: Path | None = None
    plugin: Annotated[list[Path], BeforeValidator(_listed)] = []
    report_dir: Path = Path("reports")
    reuse: bool = False
    device: Annotated[str, BeforeValidator(_lowered)] = "auto"
    seed: int = Field(default=0, ge=0)
    hang_after: float | None = Field(default=None, gt=0, le=1e6)
    curve: bool = False
    scheduler: str | None = None
    shard: Annotated[Shard | None, BeforeValidator(_shard)] = None


class ModelTable(_Table):
    source: str
    checkpoint: str | None = None
    class_map: dict[str, str] = {}
    defence: _Defences | None = None
    surrogate: str | None = None


class ConfigFile(_Table):
    format: Literal[1] = 1
    run: RunOptions = RunOptions()
    dataset: Description = Description()
    model: dict[str, ModelTable] = {}
    attack: Annotated[dict[str, Budget], BeforeValidator(_with_lifted_bounds)] = {}
    criteria: CriteriaSettings = CriteriaSettings()
    regression: RegressionSettings = RegressionSettings()
    limit: list[Rule] = []


_Model = TypeVar("_Model", bound=BaseModel)


def read_config(path: Path) -> ConfigFile:
    try:
        tables = _with_plain_keys(tomli.loads(read_text(path)))
    except (ValueError, RecursionError) as error:
        raise GateError(f"{path}: {error}") from None
    config = validated(ConfigFile, tables, f"{path}: ")
    if config.run.shard:
        raise GateError(f"{path}: run, shard: each job has its own, so it goes on the command line")
    return config


def _with_plain_keys(value: Any, place: tuple[str, ...] = ()) -> Any:
    """Keys may have any letter case, and dashes as the options do. The user's own names stay."""
    if isinstance(value, list):
        return [_with_plain_keys(each, place) for each in value]
    if not isinstance(value, dict) or place[2:] == ("class_map",):
        return value
    keys = [key if place == ("model",) else key.lower().replace("-", "_") for key in value]
    if len(set(keys)) < len(keys):
        raise ValueError(f"{max(keys, key=keys.count)} is given twice")
    return {k: _with_plain_keys(v, (*place, k)) for k, v in zip(keys, value.values(), strict=True)}


def validated(shape: type[_Model], values: dict[str, Any], prefix: str) -> _Model:
    try:
        return shape.model_validate(values)
    except ValidationError as errors:
        # A misspelt key also makes one go missing, and is the more useful of the two to hear of.
        error = min(errors.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise GateError(prefix + _describe(shape, error)) from None


def _describe(shape: type[BaseModel], error: ErrorDetails) -> str:
    parts = [f"number {part + 1}" if isinstance(part, int) else part for part in error["loc"]]
    place = ", ".join(parts)
    if error["type"] == "extra_forbidden":
        known = _keys_at(shape, error["loc"][:-1])
        close = difflib.get_close_matches(parts[-1].lower(), known, n=1)
        hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
        return f"{place}: unknown key; {hint}"
    given = "" if isinstance(error["input"], dict) else f" (got {error['input']!r})"
    return f"{place}: {error['msg'].removeprefix('Value error, ')}{given}"


def _keys_at(shape: type[BaseModel], place: tuple[int | str, ...]) -> list[str]:
    if not place:
        return list(shape.model_fields)
    table: Any = shape.model_fields[str(place[0])].annotation
    return list((get_args(table) or [table])[-1].model_fields)
