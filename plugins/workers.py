"""Makes the selected tests' trials before any test runs.

xdist shares out tests, but twenty tests read the same trials and one test may need hours of
them. So every worker first helps with all the trials, however few tests it will be given.
"""

import pytest

from lidar_gate.cli.session import GATE


def _work(session: pytest.Session) -> None:
    if session.testsfailed:
        return
    cases = (
        item.callspec.params
        for item in session.items
        if isinstance(item, pytest.Function) and "trials" in item.fixturenames
    )
    session.config.stash[GATE].work({(str(case["model"]), str(case["attack"])) for case in cases})


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    # Before a worker reports in it holds no test, so none is lost if the detector kills it.
    if hasattr(session.config, "workerinput"):
        _work(session)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> None:
    config = session.config
    if not hasattr(config, "workerinput") and not config.pluginmanager.has_plugin("dsession"):
        _work(session)
