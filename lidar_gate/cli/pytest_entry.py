"""Loaded into every pytest run. It does nothing unless that run asks for the gate."""

from collections.abc import Generator

import pytest

from lidar_gate.cli.launch import CONFIG_NAME, PLUGIN, run_gate


def _asks_for_gate(config: pytest.Config) -> bool:
    if config.pluginmanager.has_plugin(PLUGIN):
        return False
    options = {str(arg).partition("=")[0] for arg in config.invocation_params.args}
    has_config = (
        "--gate-config" in options or (config.invocation_params.dir / CONFIG_NAME).is_file()
    )
    return "--model" in options and has_config


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, args: list[str]
) -> Generator[None, None, None]:
    if _asks_for_gate(early_config):
        # This session only hands over, so it must neither reject options nor load conftests.
        args.clear()
        early_config.known_args_namespace.noconftest = True
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    if _asks_for_gate(config):
        return run_gate([str(arg) for arg in config.invocation_params.args])
    return None
