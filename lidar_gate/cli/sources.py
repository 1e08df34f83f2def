"""The command line and robustness.toml, and the models, data and folders that they name."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lidar_gate.cli.config_file import ConfigFile, RunOptions, read_config, validated
from lidar_gate.cli.extensions import load_plugins
from lidar_gate.cli.launch import CONFIG_NAME
from lidar_gate.cli.names import one_of
from lidar_gate.datasets.catalog import DATASETS, DatasetKind, custom_kind
from lidar_gate.datasets.frame import Dataset
from lidar_gate.datasets.text import distinct
from lidar_gate.detectors.defences import Defence
from lidar_gate.detectors.models import Model, checkpoint_path, resolve_model
from lidar_gate.errors import GateError, named


class Sources:
    """The options and the file. A relative path starts from where it was written."""

    def __init__(self, given: dict[str, Any]) -> None:
        given = dict(given)
        named = given.pop("gate_config", None)
        self.path = Path(named or CONFIG_NAME).expanduser().absolute()
        self.file = read_config(self.path) if named or self.path.exists() else ConfigFile()
        parsed = validated(RunOptions, given, "--")
        typed = {name: getattr(parsed, name) for name in parsed.model_fields_set}
        self.options = self.file.run.model_copy(update=typed)
        self._typed = set(typed)
        self._from_file = self.file.run.model_fields_set - self._typed
        self.plugins = tuple(self.folder_of("plugin") / p.expanduser() for p in self.options.plugin)

    def folder_of(self, option: str) -> Path:
        return self.path.parent if option in self._from_file else Path.cwd()

    def path_of(self, option: str) -> Path | None:
        written = getattr(self.options, option)
        return None if written is None else self.folder_of(option) / written.expanduser()

    def model(self, name: str, dataset: str) -> Model:
        """With its defences and its surrogate. Its table beats [run], but not the command line."""
        model = self._bare(name, dataset, "model", "checkpoint")
        defences, surrogate = (self._of_model(name, key) for key in ("defence", "surrogate"))
        if self.options.surrogate_checkpoint and not (surrogate or self.options.surrogate):
            raise GateError("--surrogate-checkpoint needs --surrogate")
        model = replace(model, defences=tuple(map(Defence.parse, defences)))
        if surrogate:
            stand_in = self._bare(surrogate, dataset, "surrogate", "surrogate_checkpoint")
            # The attack must get through the defences here too.
            own = getattr(self.file.model.get(surrogate), "defence", None) or ()
            stand_in = replace(stand_in, defences=model.defences or tuple(map(Defence.parse, own)))
            model = replace(model, surrogate=stand_in)
        return model

    def _of_model(self, name: str, option: str) -> Any:
        own = getattr(self.file.model.get(name), option, None)
        return getattr(self.options, option) if own is None or option in self._typed else own

    def _bare(self, name: str, dataset: str, option: str, weights_option: str) -> Model:
        table, written = self.file.model.get(name), getattr(self.options, weights_option)
        folder = self.folder_of(weights_option)
        if table and table.checkpoint and (written is None or weights_option in self._from_file):
            written, folder = table.checkpoint, self.path.parent
        checkpoint = None if written is None else checkpoint_path(written, folder)
        if table is None:
            is_typed = option in self._typed or option == "model"
            where = self.folder_of(option) if is_typed else self.path.parent
            return resolve_model(name, checkpoint, dataset, where)
        model = resolve_model(table.source, checkpoint, dataset, self.path.parent)
        return replace(model, name=name, class_map=table.class_map)

    def dataset(self) -> tuple[str, DatasetKind]:
        load_plugins(self.plugins)
        name = one_of("dataset", self.options.dataset, DATASETS)
        return name, custom_kind(self.file.dataset) if name == "custom" else DATASETS[name]

    def open_dataset(self) -> Dataset:
        (name, kind), root = self.dataset(), self.path_of("data_root")
        # The file's root is for the file's dataset.
        is_spare = "data_root" in self._from_file and "dataset" in self._typed
        if not kind.reads_files and root is not None and not is_spare:
            raise GateError(f"--data-root needs --dataset: the {name} dataset reads no files")
        if kind.reads_files and root is None:
            raise GateError(f"--dataset {name} needs --data-root")
        if kind.reads_files and root is not None and not root.is_dir():
            raise GateError(f"{root}: no such folder")
        with named(root, f"cannot be opened as {name}"):
            reader = kind.open(root or Path(), self.options.split)
            distinct(root, list(reader.scenes()))
        return reader

    def frame_count(self) -> int | None:
        wanted = self.options.frames or self.dataset()[1].preset_frames[self.options.preset]
        return wanted if isinstance(wanted, int) else None


def report_dir(sources: Sources) -> Path:
    """Each shard has a folder of its own in there, since a job array's may share one."""
    folder = sources.folder_of("report_dir") / sources.options.report_dir.expanduser()
    return folder / shard.name if (shard := sources.options.shard) else folder


def likely_report_dir(given: dict[str, Any]) -> Path:
    """Even where the other settings are wrong."""
    try:
        return report_dir(
            Sources({k: given[k] for k in given.keys() & {"report_dir", "gate_config", "shard"}})
        )
    except GateError:
        return Path(given.get("report_dir", RunOptions().report_dir)).expanduser()
