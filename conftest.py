"""In the checkout, `pytest --help` lists the gate's options, and any of them starts the gate."""

from pathlib import Path

import pytest

from lidar_gate.cli.launch import run_gate, suite_folder
from lidar_gate.cli.options import add_options, given_options


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    if config.option.help:
        return None
    paths = (Path(arg.partition("::")[0]).resolve() for arg in config.args)
    if given_options(config) or any(path.is_relative_to(suite_folder()) for path in paths):
        return run_gate([str(arg) for arg in config.invocation_params.args])
    return None


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """`pytest .` means the project's own tests: the gate needs its own session."""
    return collection_path == suite_folder() or None
