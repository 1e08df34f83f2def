"""Makes the selected tests' trials before any test runs.

xdist shares out tests, but twenty tests read the same trials and one test may need hours of
them. So every worker first helps with all the trials, however few tests it will be given.
"""

import pytest

from lidar_gate.cli.session import GATE


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    gate = config.stash[GATE]
    gate.select(
        (
            str(item.callspec.params["model"]),
            str(item.callspec.params["attack"]),
            "worst_transfer" in item.fixturenames,
        )
        for item in items
        if isinstance(item, pytest.Function) and "trials" in item.fixturenames
    )
    # A shard only makes trials, but the invariants need a detector, which the merge lacks.
    if gate.run and (shard := gate.run.plan.shard):
        items[:] = [i for i in items if i.get_closest_marker("invariants") and shard.number == 1]


def _work(session: pytest.Session) -> None:
    if not session.testsfailed:
        session.config.stash[GATE].work()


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
