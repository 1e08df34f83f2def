"""Marks each Allure result with its test, by which the run's figures are added to it at the end."""

from collections.abc import Generator
from dataclasses import asdict

import allure
import pytest

from lidar_gate.cli.session import GATE, RESULT
from lidar_gate.report.summary import DEMO_NOTE, TEST_LABEL, key_of


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    try:
        return (yield)
    finally:
        if result := item.stash.get(RESULT, None):
            allure.dynamic.label(TEST_LABEL, key_of(asdict(result.case)))
            model = item.config.stash[GATE].settings.plan.models[result.case.model]
            note = f" {model.name} {DEMO_NOTE}." * model.has_demo_weights
            item.user_properties.append(("result", result.message + note))
